package proxy

import (
	"math"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/throughline/throughline/backend/members"
	"github.com/throughline/throughline/proxy/resp"
	"github.com/throughline/throughline/schema"
)

// This file holds what the types of collection share.

const (
	lists      = schema.List
	sets       = schema.Set
	sortedSets = schema.SortedSet
)

// members returns those of the first key, which must be a collection of this type.
func (c *call) members(t schema.CollectionType) (members.Members, error) {
	if of := c.keys[0].Mapping.Collection; of == nil || of.Type != t {
		return "", errWrongType
	}
	row, err := c.row(0)
	return members.Members(row), err
}

// collectionWrites are Redis's writes whose first argument is a collection.
var collectionWrites = strings.Fields(`lpush rpush lpushx rpushx lpop rpop blpop brpop lset linsert lrem ltrim lmove blmove rpoplpush brpoplpush
	sadd srem spop smove zadd zincrby zrem zpopmin zpopmax bzpopmin bzpopmax zremrangebyrank zremrangebyscore zremrangebylex`)

// refuseUnknown explains a write to a collection where no Redis says what the command is.
func (c *conn) refuseUnknown(args [][]byte, unknown error) error {
	if len(args) > 1 && c.user() != nil && c.maySee(args[1]) && slices.ContainsFunc(collectionWrites, func(name string) bool { return is(args[0], name) }) {
		if key, _ := c.schema.Match(args[1], nil); key.Mapping != nil && key.Mapping.Collection != nil {
			return key.Mapping.RefuseWrite()
		}
	}
	return unknown
}

// getCollection is getString for a collection: the array of its objects, if it has such.
func (c *call) getCollection(of *schema.Collection, m members.Members) error {
	switch {
	case of.OfObjects():
		c.json = append(c.json, '[')
		for i := range m.Len() {
			if i > 0 {
				c.json = append(c.json, ',')
			}
			c.json = append(c.json, m.At(i)...)
		}
		c.json = append(c.json, ']')
		c.Bytes(c.json)
		c.json = emptied(c.json, flushSize)
	case c.command.name == "mget":
		c.Null()
	default:
		return errWrongType
	}
	return nil
}

func countMembers(t schema.CollectionType) handler {
	return func(c *call) error {
		m, err := c.members(t)
		c.Int(int64(m.Len()))
		return err
	}
}

// stretch turns Redis's indexes, which include the last and may count from the
// end, into the bounds of a slice of n.
func stretch(first, last int64, n int) (from, to int) {
	if first < 0 {
		first = max(first+int64(n), 0)
	}
	if last < 0 {
		last += int64(n)
	}
	if last = min(last, int64(n)-1); first > last {
		return 0, 0
	}
	return int(first), int(last) + 1
}

// memberArray replies with n members, the i'th of which is at place(i).
func (c *call) memberArray(m members.Members, n int, withScores bool, place func(i int) int) error {
	if withScores && !c.RESP3 {
		c.Array(2 * n)
	} else {
		c.Array(n)
	}
	return c.elements(n, func(i int) error {
		at := place(i)
		if withScores && c.RESP3 {
			c.Array(2)
		}
		if c.Strings(m.At(at)); withScores {
			c.Double(m.Score(at))
		}
		return nil
	})
}

func randomMembers(t schema.CollectionType) handler {
	return func(c *call) error {
		if len(c.args) == 2 {
			m, err := c.members(t)
			if m == "" {
				c.Null()
			} else {
				c.Strings(m.At(rand.IntN(m.Len())))
			}
			return err
		}
		count, err := c.integer(2)
		withScores := t == sortedSets && len(c.args) == 4 && is(c.args[3], "withscores")
		switch {
		case t == sets && len(c.args) > 3:
			return errSyntax
		case err != nil:
			return err
		case count == math.MinInt64:
			return errCountRange
		case len(c.args) > 3 && !withScores:
			return errSyntax
		case withScores && max(count, -count) > math.MaxInt64/2:
			return errOutOfRange
		}
		m, err := c.members(t)
		if err != nil {
			return err
		}
		return c.sampleMembers(m, int(count), withScores)
	}
}

// sampleMembers replies with count distinct members, or with -count that may repeat.
func (c *call) sampleMembers(m members.Members, count int, withScores bool) error {
	const shortest = len("$0\r\n\r\n")
	n := m.Len()
	if count < 0 && n > 0 {
		if limit := c.conn.server.limits.Output; -count > limit/shortest {
			return errorf("the reply would be over %d bytes; ask for fewer members", limit)
		}
		return c.memberArray(m, -count, withScores, func(int) int { return rand.IntN(n) })
	}
	shifted := map[int]int{} // a shuffle that touches only what it draws: how far each place's member is from it
	return c.memberArray(m, max(min(count, n), 0), withScores, func(i int) int {
		j := i + rand.IntN(n-i)
		drawn := j + shifted[j]
		shifted[j] = i + shifted[i] - j
		return drawn
	})
}

// scanMembers gives all members at once, as Redis does for a small collection, so
// that none is missed when it changes.
func scanMembers(t schema.CollectionType) handler {
	return func(c *call) error {
		if _, err := parseCursor(c.args[2]); err != nil {
			return err
		}
		m, err := c.members(t)
		if err != nil {
			return err
		}
		o, err := parseScanOptions(c.args[3:], false)
		if err != nil && m != "" { // Redis reads the options only then
			return err
		}
		var places []int
		for i := range m.Len() {
			if globMatch(o.pattern, []byte(m.At(i))) {
				places = append(places, i)
			}
		}
		c.Array(2)
		if c.Strings("0"); t == sets {
			return c.memberArray(m, len(places), false, func(i int) int { return places[i] })
		}
		c.Array(2 * len(places))
		return c.elements(len(places), func(i int) error {
			c.Strings(m.At(places[i]), string(resp.AppendDouble(nil, m.Score(places[i]))))
			return nil
		})
	}
}
