package cache

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/throughline/throughline/internal/batch"
	"github.com/throughline/throughline/schema"
)

// An Entry is a request for a cached value, and its answer.
type Entry struct {
	Source *Source
	Name   string     // begins with the table's Prefix
	Key    schema.Row // what the Source needs to load it
	Shared bool       // it is to come from Redis, with Stored set if it is there

	Value   string
	Stored  string        // what Redis holds under its name
	Pin     string        // the pin in that, if it is one
	Unasked bool          // Redis could not be asked for a pin
	Unkept  bool          // it was loaded without a fill lease, so no tier has it
	Life    time.Duration // how long Value may be kept
	Tier    Tier          // that answered
	Err     error

	state  progress
	loaded time.Time
	ticket ticket
}

type progress uint8

const (
	unknown  progress = iota
	found             // Value is set, or Err
	leased            // this proxy is to load and store it
	awaited           // another proxy is loading it
	bypassed          // it is fenced, or Redis is away: load it and keep nothing
)

// A Load sets Value and Life of all entries from the database, or the Err of those
// that fail alone.
type Load func(ctx context.Context, entries []*Entry) error

// A Source is a kind of entry that one query can load many of.
type Source struct {
	cache   *Cache
	table   *Table // nil if nothing is cached
	load    Load
	queue   batch.Queue[misses]
	reloads reloads
}

// misses are one caller's entries of one Source.
type misses struct {
	entries   []*Entry
	impatient bool // no longer waits for other proxies
}

// Source declares a source. Without a table, its reads share queries but are
// not cached.
func (c *Cache) Source(t *Table, load Load) *Source {
	s := &Source{cache: c, table: t, load: load}
	s.queue = batch.Queue[misses]{Run: s.fill, MaxSize: maxBatch, Patience: 3 * time.Millisecond, Lanes: 4}
	s.reloads.queue = batch.Queue[[]*Entry]{Run: s.reload, MaxSize: maxBatch, Patience: fillLife, Lanes: 1}
	s.reloads.names = map[string]bool{}
	return s
}

// A Moment is a time at or after a request's arrival. A lease that held then
// vouches for the request, so one reading of the clock serves a whole pipeline.
type Moment instant

// Now returns the present Moment.
func Now() Moment { return Moment(now()) }

// Peek returns the local copy of an entry, if it may be served. If only the
// lease is lacking it waits for a renewal, which serves all readers at once.
// Otherwise it neither blocks nor allocates.
func (c *Cache) Peek(t *Table, name []byte, arrived Moment) (value string, ok bool) {
	it, ok, _ := c.peek(t, name, instant(arrived))
	if !ok || it.expires <= instant(arrived) { // a stale one is for Read, which has it reloaded
		return "", false
	}
	return it.value(), true
}

// peek answers a read that began at this instant.
func (c *Cache) peek(t *Table, name []byte, began instant) (item, bool, ticket) {
	// The lease is read first: it vouches for notices handled before, not after.
	place := c.place(name)
	until := c.shared.leasedUntil(t, place)
	it, ok, tk := c.local.get(t, name, began, began < until)
	if ok && began >= until {
		c.shared.renew(t, place)
		until = c.shared.leasedUntil(t, place)
		it, ok, tk = c.local.get(t, name, began, began < until)
	}
	if !ok || began >= until {
		return it, false, tk
	}
	if until-began < localLease/2 {
		c.shared.renewSoon(place)
	}
	return it, true, tk
}

// Read answers entries, whose names must differ, from the nearest tier that has them.
func (c *Cache) Read(entries []*Entry, deadline time.Time) {
	c.readTiers(entries)

	bySource := map[*Source][]*Entry{}
	for _, e := range entries {
		if e.state != found {
			bySource[e.Source] = append(bySource[e.Source], e)
		}
	}
	var others sync.WaitGroup
	for s, missed := range bySource {
		if delete(bySource, s); len(bySource) > 0 {
			others.Go(func() { s.read(missed, deadline) })
		} else {
			s.read(missed, deadline)
		}
	}
	others.Wait()
}

// Forget drops the local copies of entries, unless there are no others.
func (c *Cache) Forget(entries []*Entry) {
	if !c.Solo() {
		for _, e := range entries {
			c.local.drop(e.Name)
		}
	}
}

// readTiers answers what the local tier or Redis has, and gives the rest tickets.
func (c *Cache) readTiers(entries []*Entry) {
	began, rest, eventual := now(), make([]*Entry, 0, len(entries)), false
	for _, e := range entries {
		t := e.Source.table
		if t == nil {
			continue
		}
		var it item
		var ok bool
		if e.Shared {
			_, _, e.ticket = c.local.get(t, []byte(e.Name), began, false)
		} else {
			it, ok, e.ticket = c.peek(t, []byte(e.Name), began)
		}
		if !ok {
			rest, eventual = append(rest, e), eventual || t.Eventual
		} else if e.Value, e.Tier, e.state = it.value(), Local, found; it.expires <= began {
			e.Source.reloadSoon(e)
		}
	}
	if eventual {
		c.sendLater()
	}
	c.shared.fetch(rest)
	c.keepHits(rest)
}

// keepHits installs the entries that were found in Redis.
func (c *Cache) keepHits(entries []*Entry) {
	var hits uint64
	for _, e := range entries {
		if e.state == found {
			hits++
			e.Tier = Redis
			if !e.Shared {
				c.local.install(e)
			}
			if e.stale() {
				e.Source.reloadSoon(e)
			}
		}
	}
	c.redisHits.Add(hits)
}

// read answers entries that no tier had. Their names keep them out of the
// database while a query for one of them runs, so however many readers an
// uncached row has, it has one query running and one queued.
func (s *Source) read(entries []*Entry, deadline time.Time) {
	for part := range slices.Chunk(entries, maxBatch) {
		giveUp := time.Now().Add(fillWait)
		for pause := time.Millisecond / 2; ; pause *= 2 {
			terms := batch.Terms{Size: len(part), Deadline: deadline, Names: namesOf(part)}
			if err := s.queue.Do(misses{part, time.Now().After(giveUp)}, terms); err != nil {
				settle(part, err)
			}
			if part = slices.DeleteFunc(part, func(e *Entry) bool { return e.state == found }); len(part) == 0 {
				break
			}
			time.Sleep(pause)
		}
	}
}

// fill serves the misses of many callers with one lease call, one query and
// one store. Entries that another proxy is loading stay unanswered.
func (s *Source) fill(ctx context.Context, requests []misses) {
	first := map[string]*Entry{}
	var entries []*Entry
	impatient := false
	for _, r := range requests {
		impatient = impatient || r.impatient
		for _, e := range r.entries {
			if first[e.Name] == nil {
				first[e.Name], e.state = e, bypassed
				entries = append(entries, e)
			}
		}
	}

	if s.table != nil {
		s.cache.shared.lease(s.table, entries)
		s.cache.keepHits(entries)
	}
	var wanted, mine []*Entry
	for _, e := range entries {
		if e.state == leased {
			mine = append(mine, e)
		}
		if e.state == leased || e.state == bypassed || e.state == awaited && impatient {
			wanted, e.Unkept = append(wanted, e), e.state != leased
		}
	}
	if len(wanted) > 0 {
		s.cache.misses.Add(uint64(len(wanted)))
		settle(wanted, s.load(ctx, wanted))
	}
	s.keep(mine)

	for _, r := range requests {
		for _, e := range r.entries {
			f := first[e.Name]
			e.Value, e.Stored, e.Pin, e.Tier, e.Unkept, e.Err, e.state = f.Value, f.Stored, f.Pin, f.Tier, f.Unkept, f.Err, f.state
		}
	}
}

// keep puts what has been loaded into both tiers.
func (s *Source) keep(entries []*Entry) {
	if len(entries) > 0 {
		s.cache.shared.fill(entries)
	}
	for _, e := range entries {
		if e.Err == nil {
			s.cache.local.install(e)
		}
	}
}

func settle(entries []*Entry, err error) {
	loaded := time.Now()
	for _, e := range entries {
		e.state, e.loaded, e.Err = found, loaded, cmp.Or(err, e.Err)
	}
}

func namesOf(entries []*Entry) []string {
	names := make([]string, len(entries))
	for i, e := range entries {
		names[i] = e.Name
	}
	return names
}

// A Tier is where a read is answered.
type Tier uint8

// The tiers, farthest first.
const (
	Database Tier = iota
	Redis
	Local
)

func (t Tier) String() string { return [...]string{"database", "redis", "local"}[t] }

// Locate finds the nearest copy of e and its age, and loads nothing.
func (c *Cache) Locate(e *Entry) (Tier, time.Duration) {
	c.shared.catchUp()
	at := now()
	if it, ok, _ := c.local.get(e.Source.table, []byte(e.Name), at, false); ok && !c.Deaf() {
		e.Value = it.value()
		return Local, at - it.loaded
	}
	if c.shared.fetch([]*Entry{e}); e.state == found {
		return Redis, max(time.Since(e.loaded), 0)
	}
	return Database, 0
}
