package cache

import (
	"cmp"
	"errors"
	"hash/maphash"
	"math/bits"
	"slices"
	"strings"
	"time"
)

// This file shows an audit what Redis holds.

// ErrSolo is the error of work that needs a Redis, on a single node.
var ErrSolo = errors.New("there is no shared cache: the mapping file names no redis")

// Solo reports whether this is a single node, without Redis.
func (c *Cache) Solo() bool {
	_, alone := c.shared.(*solo)
	return alone
}

// A Cursor is a place in a scan of every master. A scan begins with the zero one.
type Cursor struct {
	master, masters int
	at              uint64
}

// Done returns the share of the scan that is behind it, which is 1 only at the end.
func (c Cursor) Done() float64 {
	// Redis counts its cursor up from the highest bit.
	return (float64(c.master) + float64(bits.Reverse64(c.at)>>32)/(1<<32)) / float64(max(c.masters, 1))
}

// Scan looks at about count keys of Redis, and returns the names of this
// database's entries among them.
func (c *Cache) Scan(from Cursor, count int) (names []string, next Cursor, err error) {
	t, ok := c.shared.(*tier)
	if !ok {
		return nil, from, ErrSolo
	}
	masters := slices.Clone(t.view.Load().shards)
	slices.SortFunc(masters, func(a, b shard) int { return cmp.Compare(a.Master, b.Master) })
	masters = slices.CompactFunc(masters, func(a, b shard) bool { return a.Master == b.Master })
	next = Cursor{master: min(from.master, len(masters)-1), masters: len(masters)}
	h, marker := &masters[next.master], ":"
	database, _, tagged := strings.Cut(h.prefix, "{")
	if tagged {
		marker = "{*}:"
	}
	err = h.insist(func(s *session) error {
		keys, at, err := s.client.Scan(s.ctx, from.at, database+marker+"*", int64(count)).Result()
		for _, key := range keys {
			tag, name, _ := strings.Cut(key[len(database):], ":")
			if TableOf(name) != name && (tag == "" || strings.HasSuffix(tag, "}")) {
				names = append(names, name)
			}
		}
		next.at = at
		return err
	})
	if next.at == 0 {
		next.master++
	}
	return names, next, err
}

// TableOf returns the table in an entry's name.
func TableOf(name string) string {
	table, _, _ := strings.Cut(name, "\x00")
	return table
}

// A Condition is what kind of thing is stored under a name.
type Condition uint8

// The conditions.
const (
	Idle    Condition = iota // nothing to compare: no value, a fence, a lease, a pinned row or an old generation
	Served                   // a value that this proxy would serve
	Foreign                  // a value in the layout of another mapping file
	Damaged                  // nothing that a proxy writes
)

// A Stored is an entry as Redis has it.
type Stored struct {
	Name      string
	Condition Condition
	Value     string // if Served
	// Print tells one fill from the next, even of the same value.
	Print uint64
}

// writerLen is the size of one writer in a fence.
const writerLen = tokenLen + 14

var printSeed = maphash.MakeSeed()

// Inspect reads entries from Redis, and caches nothing.
func (c *Cache) Inspect(names []string) ([]Stored, error) {
	t, ok := c.shared.(*tier)
	if !ok {
		return nil, ErrSolo
	}
	v, all, places := t.view.Load(), make([]Stored, len(names)), make([]int, len(names))
	for i := range names {
		places[i] = i
	}
	return all, firstOf(each(v, spread(v, places, func(i int) string { return names[i] }), func(h *shard, places []int) error {
		part := make([]string, len(places))
		for j, i := range places {
			part[j] = names[i]
		}
		stored, err := h.inspect(part)
		for j := range stored {
			all[places[j]] = stored[j]
		}
		return err
	}))
}

func (h *shard) inspect(names []string) ([]Stored, error) {
	var tables []string
	place := map[string]int{}
	for _, name := range names {
		if table := TableOf(name); place[table] == 0 {
			place[table] = len(names) + len(tables)
			tables = append(tables, table)
		}
	}
	var raw []string
	if err := h.insist(func(s *session) (err error) {
		raw, err = mget(s, append(h.appendKeys(h.appendKeys(nil, names), tables), h.epochKey()))
		return err
	}); err != nil {
		return nil, err
	}
	epoch, all := raw[len(raw)-1], make([]Stored, len(names))
	for i, name := range names {
		generation, current := strings.CutPrefix(raw[place[TableOf(name)]], "G"+epoch)
		all[i] = Stored{Name: name, Print: maphash.String(printSeed, raw[i])}
		switch text := raw[i]; {
		case text == "", text[0] == 'P':
		case text[0] == 'F' && len(text) > 1 && len(text)%writerLen == 1:
		case text[0] == 'L' && len(text) == 1+2*tokenLen:
		case text[0] != 'V' || len(text) < valueAt:
			all[i].Condition = Damaged
		case h.Phase == on && current && epoch != "" && text[1:1+tokenLen] == generation:
			all[i].Condition = Foreign
			if t, ok := h.cache.tables.Load(TableOf(name)); ok && strings.HasPrefix(text, valueHeader(generation, t.(*Table))) {
				all[i].Condition, all[i].Value = Served, text[valueAt:]
			}
		}
	}
	return all, nil
}

// A Claim gives a task to one proxy at a time.
type Claim struct {
	cache       *Cache
	task, token string
}

// Claim returns a claim on the task, which is not held yet.
func (c *Cache) Claim(task string) Claim { return Claim{c, task, newToken()} }

// Hold keeps others from the task for this long from now, unless one of them has it.
func (c Claim) Hold(life time.Duration) (held bool, err error) {
	t, ok := c.cache.shared.(*tier)
	if !ok {
		return false, ErrSolo
	}
	h := t.remotes[0].shard()
	err = h.insist(func(s *session) (err error) {
		held, err = claimScript.Run(s.ctx, s.client, []string{h.prefix + "claim:" + c.task}, c.token, max(life.Milliseconds(), 1)).Bool()
		return err
	})
	return held, err
}
