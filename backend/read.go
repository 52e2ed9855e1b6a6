package backend

import (
	"fmt"
	"slices"
	"time"

	"github.com/throughline/throughline/backend/cache"
	"github.com/throughline/throughline/schema"
)

// A Moment is a time at or after a request's arrival.
type Moment = cache.Moment

// Now returns the present Moment.
func Now() Moment { return cache.Now() }

// Peek returns a key's row if the local tier has it. It does not allocate, and
// waits at most for the local lease to be renewed.
func (s *Store) Peek(key schema.Key, arrived Moment) (schema.Row, bool) {
	if key.Err != nil {
		return "", true
	} else if isCollection(key) {
		return s.collections[key.Mapping.Collection].peek(key.ID, arrived)
	}
	x := s.indexes[key.Mapping.Index]
	buf := make([]byte, 0, nameSize)
	value, ok := x.first().Peek(x.appendName(buf, key.ID), key.ID, arrived)
	if !ok || x.direct {
		return live(x.Table, schema.Row(value)), ok
	}
	a := alias(value)
	if primary := a.primary(); primary != "" {
		name := append(append(buf, x.rowPrefix...), primary...)
		value, ok = x.primary.rows.Peek(name, name[len(x.rowPrefix):], arrived)
		return live(x.Table, schema.Row(value)), ok && x.holds(schema.Row(value), a.key())
	}
	if x.exact {
		return "", true
	}
	value, ok = x.versions.Peek(append(buf, x.versionName...), nil, arrived)
	return "", ok && value == a.version()
}

// A Stamp says for how long a local copy is good.
type Stamp = cache.Stamp

// Stamp, called before Peek, reports whether to Remember what is made of the key's row.
func (s *Store) Stamp(key schema.Key, arrived Moment) (Stamp, bool) {
	x := s.indexes[key.Mapping.Index]
	if key.Err != nil || isCollection(key) || !x.direct || x.Table.Expiry != nil { // these depend on more than one entry
		return Stamp{}, false
	}
	return x.rows.Stamp(x.appendName(make([]byte, 0, nameSize), key.ID), arrived)
}

// Remember keeps the answer to a question, both opaque, while the stamped row is unchanged.
func (s *Store) Remember(question, answer []byte, stamp Stamp) {
	s.cache.Remember(question, answer, stamp)
}

// Recall appends a remembered answer to dst. It neither blocks nor allocates.
func (s *Store) Recall(dst, question []byte, arrived Moment) ([]byte, bool) {
	return s.cache.Recall(dst, question, arrived)
}

// A Result is the answer for one key.
type Result struct {
	Row  schema.Row // for a collection, its members.Members
	Tier cache.Tier // the farthest that was needed
	Err  error
}

// The tiers.
const (
	Database = cache.Database
	Redis    = cache.Redis
	Local    = cache.Local
)

// A route is a key on its way to a row.
type route struct {
	index   *index
	alias   *cache.Entry // nil if the key needs none
	primary schema.Row   // empty if it leads to no row
	target  *cache.Entry // the row, or the version that vouches for its absence
	watch   *Watch
}

func (r *route) visit(set *entrySet, e *cache.Entry) *cache.Entry {
	e = set.add(e)
	if r.watch != nil {
		r.watch.watcher.Follow(r.index.cached, e)
		r.watch.entries = append(r.watch.entries, e)
	}
	return e
}

// Read returns the keys' rows, asking each tier for all of them at once.
func (s *Store) Read(keys []schema.Key) []Result { return s.read(keys, nil, s.deadline()) }

// read has each key's watch, if there are any, follow the entries that it reads.
func (s *Store) read(keys []schema.Key, watches []*Watch, deadline time.Time) []Result {
	if len(s.collections) > 0 && slices.ContainsFunc(keys, isCollection) {
		return s.readMixed(keys, watches, deadline)
	}
	return s.readRows(keys, watches, deadline)
}

func (s *Store) readRows(keys []schema.Key, watches []*Watch, deadline time.Time) []Result {
	routes := s.resolve(keys, watches, deadline)

	var targets entrySet
	for i := range routes {
		switch r := &routes[i]; {
		case keys[i].Err != nil:
		case r.primary != "":
			r.target = r.visit(&targets, r.index.rowEntry(r.primary))
		case !r.index.exact && r.alias.Err == nil:
			r.target = r.visit(&targets, r.index.versionEntry())
		}
	}
	s.cache.Read(targets.list, deadline)
	s.reroute(routes, deadline)

	results := make([]Result, len(keys))
	for i, r := range routes {
		results[i].Tier = farthest(r.alias, r.target)
		switch {
		case r.target != nil && r.target.Unasked && writesBehind(keys[i]) && r.index.Table.Consistency == schema.Strong:
			results[i].Err = classify(fmt.Errorf("%w, and it may hold writes that the database lacks", cache.ErrAway))
		case r.alias != nil && r.alias.Err != nil:
			results[i].Err = classify(r.alias.Err)
		case r.target == nil:
		case r.target.Err != nil:
			results[i].Err = classify(r.target.Err)
		case r.target.Source != r.index.versions:
			results[i].Row = live(r.index.Table, schema.Row(r.target.Value))
		}
	}
	return results
}

func farthest(entries ...*cache.Entry) cache.Tier {
	tier := Local
	for _, e := range entries {
		if e != nil {
			tier = min(tier, e.Tier)
		}
	}
	return tier
}

// resolve finds the primary key that each key is believed to lead to.
func (s *Store) resolve(keys []schema.Key, watches []*Watch, deadline time.Time) []route {
	routes := make([]route, len(keys))
	var aliases entrySet
	for i, key := range keys {
		r := &routes[i]
		if watches != nil {
			r.watch = watches[i]
		}
		switch r.index = s.indexes[key.Mapping.Index]; {
		case key.Err != nil:
		case r.index.direct:
			r.primary = schema.Row(key.ID)
		default:
			r.alias = r.visit(&aliases, r.index.entry(schema.Row(key.ID)))
		}
	}
	if aliases.list == nil {
		return routes
	}
	s.cache.Read(aliases.list, deadline)
	for i, r := range routes {
		if r.alias != nil {
			routes[i].primary = alias(r.alias.Value).primary()
		}
	}
	return routes
}

// reroute asks the database about the keys whose alias proved outdated.
func (s *Store) reroute(routes []route, deadline time.Time) {
	var again entrySet
	var outdated []string
	for i, r := range routes {
		if r.alias == nil || r.target == nil || r.target.Err != nil {
			continue
		}
		switch a := alias(r.alias.Value); {
		case r.primary == "" && r.target.Value != a.version():
			outdated = append(outdated, r.alias.Name)
		case r.primary != "" && !r.index.holds(schema.Row(r.target.Value), a.key()):
			outdated = append(outdated, r.alias.Name, r.target.Name) // after plain SQL, either may be the old one
		default:
			continue
		}
		routes[i].target = again.add(&cache.Entry{Source: r.index.uncached, Name: r.alias.Name, Key: r.alias.Key})
	}
	if outdated != nil {
		_ = s.cache.Invalidate(outdated) // they are only useless, and this also ends their watches
		s.cache.Read(again.list, deadline)
		s.seeQueued(routes, deadline)
	}
}

// seeQueued goes back to the cache for rerouted rows that may have queued writes.
func (s *Store) seeQueued(routes []route, deadline time.Time) {
	var rows entrySet
	for i, r := range routes {
		if x := r.index; x.Table.Write == schema.Behind && r.target != nil && r.target.Source == x.uncached && r.target.Value != "" {
			routes[i].target = rows.add(x.rowEntry(x.primary.Key(schema.Row(r.target.Value))))
		}
	}
	s.cache.Read(rows.list, deadline)
}

// An entrySet reads each entry once, so that a batch sees one state of a row.
type entrySet struct {
	list   []*cache.Entry
	byName map[string]*cache.Entry // only once the list is long
}

func (s *entrySet) add(e *cache.Entry) *cache.Entry {
	const short = 16
	if len(s.list) < short {
		for _, known := range s.list {
			if known.Name == e.Name {
				return known
			}
		}
	} else {
		if s.byName == nil {
			s.byName = make(map[string]*cache.Entry, 4*short)
		}
		for _, known := range s.list[len(s.byName):] {
			s.byName[known.Name] = known
		}
		if known := s.byName[e.Name]; known != nil {
			return known
		}
	}
	s.list = append(s.list, e)
	return e
}
