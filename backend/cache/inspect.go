package cache

import (
	"errors"
	"hash/maphash"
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

func (c *Cache) onRedis(call func(*remote, *session) error) error {
	r, ok := c.shared.(*remote)
	if !ok {
		return ErrSolo
	}
	return r.insist(func(s *session) error { return call(r, s) })
}

// Scan looks at about count keys of Redis, and returns the names of this
// database's entries among them. A scan begins and ends with cursor 0.
func (c *Cache) Scan(cursor uint64, count int) (names []string, next uint64, err error) {
	err = c.onRedis(func(r *remote, s *session) error {
		keys, after, err := s.client.Scan(s.ctx, cursor, r.key("*"), int64(count)).Result()
		for _, key := range keys {
			if name := strings.TrimPrefix(key, r.key("")); TableOf(name) != name {
				names = append(names, name)
			}
		}
		next = after
		return err
	})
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

// The lengths of the parts in lua/prelude.lua.
const (
	shapeLen  = 12
	writerLen = tokenLen + 13
)

var printSeed = maphash.MakeSeed()

// Inspect reads entries from Redis, all at one moment, and caches nothing.
func (c *Cache) Inspect(names []string) ([]Stored, error) {
	var tables []string
	place := map[string]int{}
	for _, name := range names {
		if table := TableOf(name); place[table] == 0 {
			place[table] = len(names) + len(tables)
			tables = append(tables, table)
		}
	}
	var raw []string
	if err := c.onRedis(func(r *remote, s *session) (err error) {
		raw, err = mget(s, append(r.appendKeys(r.appendKeys(nil, names), tables), r.epochKey()))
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
		case text[0] != 'V' || len(text) < 1+tokenLen+shapeLen+timesLen:
			all[i].Condition = Damaged
		case current && epoch != "" && text[1:1+tokenLen] == generation:
			var e Entry
			if t, ok := c.tables.Load(TableOf(name)); ok {
				decode(text, valueHeader(generation, t.(*Table)), &e)
			}
			if all[i].Condition = Foreign; e.state == found {
				all[i].Condition, all[i].Value = Served, e.Value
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
	err = c.cache.onRedis(func(r *remote, s *session) (err error) {
		held, err = claimScript.Run(s.ctx, s.client, []string{r.prefix + "claim:" + c.task}, c.token, max(life.Milliseconds(), 1)).Bool()
		return err
	})
	return held, err
}
