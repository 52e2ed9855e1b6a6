package cache

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/throughline/throughline/backend/batch"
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

	state       progress
	ticket      ticket
	loaded      instant       // just before the query
	expires     instant       // of a stored Value: the end of its life, or its bound
	anyAgeUntil instant       // the Source's, from before Redis was asked
	overdueAge  time.Duration // of a copy that was past its bound, if there was one
	reloading   bool          // no reader waits for it
}

// Answer gives e the answer of another entry.
func (e *Entry) Answer(from *Entry) {
	e.Value, e.Life, e.Tier, e.Err, e.loaded = from.Value, from.Life, from.Tier, from.Err, from.loaded
}

type progress uint8

const (
	unknown  progress = iota
	found             // Value is set, or Err
	overdue           // Redis has it, past its bound
	leased            // this proxy is to load and store it
	awaited           // another proxy is loading it
	bypassed          // it is fenced, or Redis is away: load it and keep nothing
)

// A Load sets Value and Life of all entries from the database, or the Err of those
// that fail alone.
type Load func(ctx context.Context, entries []*Entry) error

// A Source is a kind of entry that one query can load many of.
type Source struct {
	cache       *Cache
	table       *Table // nil if nothing is cached
	load        Load
	basis       Basis
	bound       time.Duration
	staleFor    time.Duration // the least of its tables
	strong      bool          // some table of basis is
	reloadBatch int

	queue batch.Queue[misses]
	stale staleEntries
	uses  uses
}

// SourceOptions describe a Source.
type SourceOptions struct {
	Table *Table // without one, its reads share queries but are not cached
	Load  Load
	Basis Basis
	// ReloadBatch, unless 0, is the most entries to reload with one call of Load.
	ReloadBatch int
}

// misses are one caller's entries of one Source.
type misses struct {
	entries   []*Entry
	impatient bool // no longer waits for other proxies
}

// Source declares a source.
func (c *Cache) Source(o SourceOptions) *Source {
	s := &Source{
		cache: c, table: o.Table, load: o.Load, basis: o.Basis, bound: o.Basis.bound(),
		strong:      slices.ContainsFunc(o.Basis.Tables, func(t *Table) bool { return t.Strong }),
		reloadBatch: cmp.Or(o.ReloadBatch, maxReloadBatch),
	}
	if o.Table != nil {
		s.staleFor = o.Table.StaleFor
	}
	for _, t := range o.Basis.Tables {
		s.staleFor = min(s.staleFor, t.StaleFor)
	}
	s.queue = batch.Queue[misses]{Run: s.fill, MaxSize: maxBatch, Patience: 3 * time.Millisecond, Lanes: 4}
	s.stale.names = map[string]bool{}
	s.stale.queue = batch.Queue[*Entry]{
		Run:     func(_ context.Context, entries []*Entry) { s.reload(entries) },
		MaxSize: s.reloadBatch, Patience: fillLife, Lanes: 1,
	}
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
func (s *Source) Peek(name, key []byte, arrived Moment) (value string, ok bool) {
	if s.table == nil {
		return "", false
	}
	found := s.peek(name, instant(arrived))
	if found.firstRead {
		s.noteRead(string(name), schema.Row(key), len(found.text), found.loaded)
	}
	if !found.usable || found.expires <= instant(arrived) { // a stale one is for Read, which has it reloaded
		return "", false
	}
	return found.value(), true
}

// peek answers a read that began at this instant.
func (s *Source) peek(name []byte, began instant) lookup {
	// The lease is read first: it vouches for notices handled before, not after.
	c := s.cache
	place := c.place(name)
	until := c.shared.leasedUntil(s.table, place)
	found := c.local.get(s, name, began, began < until)
	if found.usable && began >= until {
		c.shared.renew(s.table, place)
		until = c.shared.leasedUntil(s.table, place)
		found = c.local.get(s, name, began, began < until)
	}
	found.usable = found.usable && began < until
	if found.usable && until-began < localLease/2 {
		c.shared.renewSoon(place)
	}
	return found
}

// Read answers entries, whose names must differ, from the nearest tier that has them.
func (c *Cache) Read(entries []*Entry, deadline time.Time) {
	c.readTiers(entries)
	c.readSources(entries, deadline)
	c.excuseOverdue(entries)

	at := now()
	for _, e := range entries {
		s := e.Source
		again := e.Tier == Redis || 0 < e.overdueAge && e.overdueAge < 2*s.bound
		if again && e.Err == nil && s.needsUses(e.Life, e.anyAgeUntil, at) {
			s.noteRead(e.Name, e.Key, len(e.Value), e.loaded)
		}
	}
}

// excuseOverdue falls back on the copies that could not be loaded again, if the database is away.
func (c *Cache) excuseOverdue(entries []*Entry) {
	var failed, copies []*Entry
	for _, e := range entries {
		if e.Err != nil && e.overdueAge > 0 {
			failed = append(failed, e)
			copies = append(copies, &Entry{Source: e.Source, Name: e.Name, Key: e.Key, Shared: e.Shared})
		}
	}
	if failed == nil || !c.outage.confirm() {
		return
	}
	c.readTiers(copies)
	for i, e := range copies {
		if e.state == found {
			*failed[i] = *e
		}
	}
}

// readSources loads what no tier had, with all Sources at once.
func (c *Cache) readSources(entries []*Entry, deadline time.Time) {
	bySource := map[*Source][]*Entry{}
	for _, e := range entries {
		if e.state != found {
			bySource[e.Source] = append(bySource[e.Source], e)
		}
	}
	var others sync.WaitGroup
	for s, missed := range bySource {
		read := func() {
			for part := range slices.Chunk(missed, maxBatch) {
				s.read(part, deadline)
			}
		}
		if delete(bySource, s); len(bySource) > 0 {
			others.Go(read)
		} else {
			read()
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
		s := e.Source
		if s.table == nil {
			continue
		}
		if e.Shared {
			e.ticket = c.local.ticket(s.table, e.Name)
		} else if s.readLocal(e, began) {
			continue
		}
		rest = append(rest, e)
		eventual = eventual || s.table.Eventual
	}
	if eventual {
		c.sendLater()
	}
	c.shared.fetch(rest)
	c.keepHits(rest)
}

// readLocal reports whether the local tier has answered e.
func (s *Source) readLocal(e *Entry, began instant) bool {
	local := s.peek([]byte(e.Name), began)
	e.ticket = local.ticket
	if local.firstRead {
		s.noteRead(e.Name, e.Key, len(local.text), local.loaded)
	}
	stale := local.text != "" && local.expires <= began
	if !local.usable {
		if stale {
			e.overdueAge = began - local.loaded
		}
		return false
	}
	e.Value, e.loaded, e.Tier, e.state = local.value(), local.loaded, Local, found
	if stale {
		s.reloadSoon(e)
	}
	return true
}

// keepHits installs the entries that were found in Redis.
func (c *Cache) keepHits(entries []*Entry) {
	var hits uint64
	at := now()
	for _, e := range entries {
		if e.state == found {
			hits++
			e.Tier = Redis
			if !e.Shared {
				c.local.install(e)
			}
			if e.Source.staleFor > 0 && e.expires <= at {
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
	giveUp := time.Now().Add(fillWait)
	for pause := time.Millisecond / 2; ; pause *= 2 {
		terms := batch.Terms{Size: len(entries), Deadline: deadline, Names: namesOf(entries)}
		if err := s.queue.Do(misses{entries, time.Now().After(giveUp)}, terms); err != nil {
			settle(entries, err)
		}
		if entries = slices.DeleteFunc(entries, func(e *Entry) bool { return e.state == found }); len(entries) == 0 {
			return
		}
		time.Sleep(pause)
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
		s.query(ctx, wanted)
	}
	s.keep(mine)

	for _, r := range requests {
		for _, e := range r.entries {
			f := first[e.Name]
			e.Answer(f)
			e.Stored, e.Pin, e.Unkept, e.state = f.Stored, f.Pin, f.Unkept, f.state
		}
	}
}

// query answers entries from the database.
func (s *Source) query(ctx context.Context, entries []*Entry) {
	c, began := s.cache, now()
	var reloads uint64
	replacing := false
	for _, e := range entries {
		e.loaded = began
		replacing = replacing || e.reloading || e.overdueAge > 0
		if e.reloading {
			reloads++
		}
	}
	c.reloads.Add(reloads)
	c.misses.Add(uint64(len(entries)) - reloads)
	if !replacing {
		settle(entries, s.load(ctx, entries))
		return
	}
	// There are copies to fall back on, and later readers need not wait to learn that.
	suspicion := time.AfterFunc(suspectAfter, func() { c.outage.confirm() })
	settle(entries, s.load(ctx, entries))
	if entries[0].Err == nil {
		suspicion.Stop()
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
	for _, e := range entries {
		e.state, e.Err = found, cmp.Or(err, e.Err)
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
	if local := c.local.get(e.Source, []byte(e.Name), at, false); local.usable && !c.Deaf() {
		e.Value = local.value()
		return Local, at - local.loaded
	}
	if c.shared.fetch([]*Entry{e}); e.state == found {
		return Redis, now() - e.loaded
	}
	return Database, 0
}
