package command

import (
	"bytes"
	"cmp"
	"errors"
	"math"
	"sort"
	"strconv"
	"strings"

	"github.com/throughline/throughline/backend/members"
	"github.com/throughline/throughline/proxy/resp"
)

const (
	errScoreRange resp.Error = "ERR min or max is not a float"
	errLexRange   resp.Error = "ERR min or max not valid string range item"
	errRankLimit  resp.Error = "ERR syntax error, LIMIT is only supported in combination with either BYSCORE or BYLEX"
	errLexScores  resp.Error = "ERR syntax error, WITHSCORES not supported in combination with BYLEX"
)

func (c *Call) scoreOf(m members.Members, member []byte) {
	if at, found := m.Find(member); found {
		c.Double(m.Score(at))
	} else {
		c.Null()
	}
}

func zscore(c *Call) error {
	m, err := c.members(sortedSets)
	c.scoreOf(m, c.Args[2])
	return err
}

func zmscore(c *Call) error {
	m, err := c.members(sortedSets)
	if err != nil {
		return err
	}
	return c.array(len(c.Args)-2, func(i int) error {
		c.scoreOf(m, c.Args[2+i])
		return nil
	})
}

func zrank(reverse bool) Handler {
	return func(c *Call) error {
		withScore := len(c.Args) == 4 && resp.Is(c.Args[3], "withscore")
		if len(c.Args) > 3 && !withScore {
			return arityError(c.Command)
		}
		m, err := c.members(sortedSets)
		at, found := m.Find(c.Args[2])
		rank := at
		if reverse {
			rank = m.Len() - 1 - at
		}
		switch {
		case !found && withScore && !c.RESP3:
			c.Array(-1)
		case !found:
			c.Null()
		case withScore:
			c.Array(2)
			c.Int(int64(rank))
			c.Double(m.Score(at))
		default:
			c.Int(int64(rank))
		}
		return err
	}
}

// A measure is what the ends of a range are given in.
type measure uint8

const (
	byRank measure = iota
	byScore
	byLex
)

// An end is one end of a range of scores or of texts.
type end struct {
	by       measure
	score    float64 // of a text, 0 unless it is - or +
	text     []byte
	excluded bool
}

func parseEnd(by measure, arg []byte) (e end, err error) {
	e.by = by
	e.text, e.excluded = bytes.CutPrefix(arg, []byte("("))
	switch {
	case by == byScore && len(e.text) == 0: // as strtod reads it
	case by == byScore:
		e.score, err = strconv.ParseFloat(strings.TrimLeft(string(e.text), " \t\n\v\f\r"), 64)
		if err != nil && !errors.Is(err, strconv.ErrRange) || math.IsNaN(e.score) || bytes.Contains(arg, []byte("_")) {
			return e, errScoreRange
		}
	case e.excluded:
	case string(arg) == "-":
		e.score = -1
	case string(arg) == "+":
		e.score = +1
	case bytes.HasPrefix(arg, []byte("[")):
		e.text = arg[1:]
	default:
		return e, errLexRange
	}
	return e, nil
}

// place returns how many members come before e, counting those that equal it if past is set.
func (e end) place(m members.Members, past bool) int {
	return sort.Search(m.Len(), func(i int) bool {
		order := -int(e.score)
		if e.by == byScore {
			order = cmp.Compare(m.Score(i), e.score)
		} else if e.score == 0 {
			order = strings.Compare(m.At(i), string(e.text))
		}
		return order > 0 || order == 0 && !past
	})
}

// between returns the first key's members, and the bounds of those from low to high.
func (c *Call) between(by measure, low, high []byte) (m members.Members, from, to int, err error) {
	first, badFirst := parseEnd(by, low)
	last, badLast := parseEnd(by, high)
	m, err = c.members(sortedSets)
	from = first.place(m, first.excluded)
	return m, from, max(from, last.place(m, !last.excluded)), cmp.Or(badFirst, badLast, err)
}

func zcount(by measure) Handler {
	return func(c *Call) error {
		_, from, to, err := c.between(by, c.Args[2], c.Args[3])
		c.Int(int64(to - from))
		return err
	}
}

// A zquery is the options of ZRANGE, some of which the older commands have in their names.
type zquery struct {
	by                  measure
	open                bool // by and reverse may be given as options
	reverse, withScores bool
	offset, limit       int64
}

func (c *Call) zquery(q zquery) (zquery, error) {
	q.limit = -1
	for i := 4; i < len(c.Args); i++ {
		switch arg := c.Args[i]; {
		case resp.Is(arg, "withscores"):
			q.withScores = true
		case resp.Is(arg, "limit") && i+2 < len(c.Args):
			offset, badOffset := c.Integer(i + 1)
			limit, badLimit := c.Integer(i + 2)
			if err := cmp.Or(badOffset, badLimit); err != nil {
				return q, err
			}
			q.offset = offset
			q.limit = limit
			i += 2
		case q.open && !q.reverse && resp.Is(arg, "rev"):
			q.reverse = true
		case q.open && q.by == byRank && resp.Is(arg, "byscore"):
			q.by = byScore
		case q.open && q.by == byRank && resp.Is(arg, "bylex"):
			q.by = byLex
		default:
			return q, resp.ErrSyntax
		}
	}
	switch {
	case q.by == byRank && q.limit != -1:
		return q, errRankLimit
	case q.by == byLex && q.withScores:
		return q, errLexScores
	}
	return q, nil
}

// zstretch returns the bounds of what q selects, counted in its own direction.
func (c *Call) zstretch(q zquery) (m members.Members, from, to int, err error) {
	switch {
	case q.by == byRank:
		first, badFirst := c.Integer(2)
		last, badLast := c.Integer(3)
		m, err = c.members(sortedSets)
		from, to = stretch(first, last, m.Len())
		return m, from, to, cmp.Or(badFirst, badLast, err)
	case q.reverse:
		m, from, to, err = c.between(q.by, c.Args[3], c.Args[2])
		from, to = m.Len()-to, m.Len()-from
	default:
		m, from, to, err = c.between(q.by, c.Args[2], c.Args[3])
	}
	if q.offset < 0 || q.offset > int64(to-from) {
		return m, 0, 0, err
	}
	from += int(q.offset)
	if q.limit >= 0 && q.limit < int64(to-from) {
		to = from + int(q.limit)
	}
	return m, from, to, err
}

func zrange(named zquery) Handler {
	return func(c *Call) error {
		q, err := c.zquery(named)
		if err != nil {
			return err
		}
		m, from, to, err := c.zstretch(q)
		if err != nil {
			return err
		}
		return c.memberArray(m, to-from, q.withScores, func(i int) int {
			if q.reverse {
				return m.Len() - 1 - from - i
			}
			return from + i
		})
	}
}
