package backend

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/throughline/throughline/backend/cache"
	"github.com/throughline/throughline/schema"
)

// peek is Store.Peek for a collection.
func (c *collection) peek(key []byte, arrived Moment) (schema.Row, bool) {
	buf := make([]byte, 0, nameSize)
	value, ok := c.values.Peek(appendHashed(buf, c.prefix, key), key, arrived)
	s := snapshot(value)
	if !ok || s.exceeds() != "" || s.expired() {
		return "", false
	}
	rest := s.stamp()
	current := func(g *group, name []byte) bool {
		if value, ok = g.versions.Peek(name, nil, arrived); ok {
			rest, ok = strings.CutPrefix(rest, value)
		}
		return ok
	}
	for i, g := range c.groups {
		if !current(g, append(buf, g.wideName...)) || len(g.Columns) > 0 && !current(g, c.appendVersionName(buf, i, schema.Row(key))) {
			return "", false
		}
	}
	return s.members(), true
}

// readMixed is read for keys of which some are collections.
func (s *Store) readMixed(keys []schema.Key, watches []*Watch, deadline time.Time) []Result {
	results := make([]Result, len(keys))
	for _, collections := range []bool{false, true} {
		var places []int
		var some []schema.Key
		var theirs []*Watch
		for i, key := range keys {
			if isCollection(key) == collections && key.Err == nil {
				if places, some = append(places, i), append(some, key); watches != nil {
					theirs = append(theirs, watches[i])
				}
			} else if key.Err != nil {
				results[i].Tier = Local
			}
		}
		read := s.readRows
		if collections {
			read = s.readCollections
		}
		if some != nil {
			for i, r := range read(some, theirs, deadline) {
				results[places[i]] = r
			}
		}
	}
	return results
}

const (
	// CollectionsAtOnce is how many keys a read fetches together, since any may be large.
	CollectionsAtOnce = 4
	// maxHeld is the size of the collections at which a read fetches no more of them.
	maxHeld = 128 << 20
)

var errHoldsTooMuch = fmt.Errorf("the collections of one command or transaction are over %d MiB together; read fewer at a time", maxHeld>>20)

// A collectionRead is a key on its way to its members.
type collectionRead struct {
	*collection
	versions versions
	value    *cache.Entry
}

func (s *Store) readCollections(keys []schema.Key, watches []*Watch, deadline time.Time) []Result {
	reads, byName := make([]*collectionRead, len(keys)), map[string]*collectionRead{}
	var distinct []*collectionRead
	var current entrySet
	for i, key := range keys {
		var watch *Watch
		if watches != nil {
			watch = watches[i]
		}
		c, id := s.collections[key.Mapping.Collection], schema.Row(key.ID)
		r := &collectionRead{collection: c, value: c.entry(c.values, id)}
		if c.cache {
			r.versions = c.versionsOf(id, &current, watch)
		}
		if byName[r.value.Name] == nil {
			byName[r.value.Name], distinct = r, append(distinct, r)
		}
		reads[i] = byName[r.value.Name]
	}
	s.cache.Read(current.list, deadline)
	held := 0
	for part := range slices.Chunk(distinct, CollectionsAtOnce) {
		if held <= maxHeld {
			held += s.readValues(part, deadline)
			continue
		}
		for _, r := range part {
			r.value.Err = errHoldsTooMuch
		}
	}

	results := make([]Result, len(keys))
	for i, r := range reads {
		found := snapshot(r.value.Value)
		results[i] = Result{Row: found.members(), Tier: min(r.value.Tier, farthest(r.versions...)), Err: classify(r.value.Err)}
		if setting := found.exceeds(); setting != "" {
			results[i].Err = r.errTooLarge(setting)
		}
		if watches != nil {
			watches[i].until, _ = found.until()
			r.value.Source = r.values // whichever loaded it this time
			watches[i].entries = append(watches[i].entries, r.value)
		}
	}
	return results
}

// readValues answers reads whose versions are known, and returns their size.
func (s *Store) readValues(reads []*collectionRead, deadline time.Time) (size int) {
	var values, renewals []*cache.Entry
	for _, r := range reads {
		if values = append(values, r.value); r.versions.stamp() == "" {
			r.value.Source = r.uncached
		}
	}
	s.cache.Read(values, deadline)
	for _, r := range reads {
		if outdated(r.value, r.versions) {
			r.value = r.entry(r.renewals, r.value.Key)
			renewals = append(renewals, r.value)
		}
	}
	s.cache.Read(renewals, deadline)
	for _, r := range reads {
		size += len(r.value.Value)
	}
	return size
}

// outdated reports whether e came from a cache, and may not be served. What the
// database answered was loaded after it was asked for.
func outdated(e *cache.Entry, current versions) bool {
	return e.Tier != Database && !snapshot(e.Value).holds(current.stamp())
}

// renew replaces outdated entries. Readers come here through a queue, and look again
// first, so that they do not each take the fill lease away from the one before.
func (c *collection) renew(ctx context.Context, requests []*cache.Entry) error {
	shared := c.store.cache
	deadline, _ := ctx.Deadline()
	var current entrySet
	stamps, values := make([]versions, len(requests)), make([]*cache.Entry, len(requests))
	for i, e := range requests {
		stamps[i], values[i] = c.versionsOf(e.Key, &current, nil), c.entry(c.values, e.Key)
	}
	// If Redis has evicted a version, another proxy has made a new one. The local copy
	// is still sound, but the two proxies would keep replacing each other's entries.
	both := slices.Concat(current.list, values)
	shared.Forget(both)
	shared.Read(current.list, deadline)
	shared.Read(values, deadline)

	// The second time, the entry has been filled by a proxy that disagrees.
	for _, source := range []*cache.Source{c.values, c.uncached} {
		var names []string
		var again []*cache.Entry
		for i, e := range values {
			if outdated(e, stamps[i]) {
				values[i] = c.entry(source, e.Key)
				names, again = append(names, e.Name), append(again, values[i])
			}
		}
		if again != nil && source == c.values {
			_ = shared.Invalidate(names) // otherwise it stays outdated
		}
		shared.Read(again, deadline)
	}
	for i, e := range requests {
		e.Answer(values[i])
	}
	return nil
}

func (c *collection) errTooLarge(setting string) error {
	limit := fmt.Sprint(c.MaxMembers, " rows")
	if setting == "max_bytes" {
		limit = fmt.Sprint(c.MaxBytes, " bytes")
	}
	return fmt.Errorf("this key of %s has more than %s; raise the mapping's %s, or narrow it with a query", c.mapping.Pattern, limit, setting)
}

// evictable returns the names whose eviction reloads the key, and tells its watchers.
func (c *collection) evictable(key schema.Row) []string {
	version := c.groups[0].wideName
	if i := slices.IndexFunc(c.groups, func(g *group) bool { return len(g.Columns) > 0 }); i >= 0 {
		version = string(c.appendVersionName(nil, i, key))
	}
	return []string{version, c.entry(c.values, key).Name}
}

// explain is Store.Explain for a collection.
func (c *collection) explain(key schema.Key) Explanation {
	s, id := c.store, schema.Row(key.ID)
	explanation := Explanation{SQL: s.db.SelectSQL(c.selection(id)), Tier: Database.String(), Staleness: stalenessOf(c.values)}
	if key.Err != nil || !c.cache {
		return explanation
	}
	e, current := c.entry(c.values, id), c.versionsOf(id, &entrySet{}, nil)
	tier, age := s.cache.Locate(e)
	for _, version := range current {
		nearest, _ := s.cache.Locate(version)
		tier = min(tier, nearest)
	}
	if tier != Database && snapshot(e.Value).holds(current.stamp()) {
		explanation.Tier, explanation.Age = tier.String(), age
	}
	return explanation
}
