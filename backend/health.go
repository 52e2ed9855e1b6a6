package backend

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/throughline/throughline/backend/cache"
	"github.com/throughline/throughline/backend/changes"
	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/backend/database/replicas"
)

const (
	// healthLife is how long a probe's result is used again. It is under a second,
	// so that a caller who asks every second gets news each time.
	healthLife = 750 * time.Millisecond
	// healthWait is how long after a probe's start callers still wait for it.
	healthWait = 250 * time.Millisecond
	// probeLimit is how long a dependency has to answer before it counts as down.
	probeLimit = 2 * time.Second
)

// Health is the state of what a Store depends on, and of the work that waits.
// A nil part does not apply, or cannot be read at present.
type Health struct {
	Database *Contact
	Pool     database.Pool
	Servers  []ServerHealth // with replicas

	Redis        cache.Status
	RedisContact *Contact

	Feeds []FeedHealth

	MemoryRepairs, DurableRepairs, WriteBehind *Backlog
	DeadLetters                                *int
	Audit                                      *LastAudit
}

// A Contact is the outcome of a trivial request.
type Contact struct {
	RoundTrip time.Duration
	Problem   error
}

// ServerHealth describes one address of a database with replicas.
type ServerHealth = replicas.Stats

// A Backlog is what waits in a queue.
type Backlog struct {
	Length int
	Age    time.Duration // of the oldest
}

// FeedHealth is a feed's progress under its name in the mapping file.
type FeedHealth struct {
	Name string // changes or broker
	changes.Progress
}

// A LastAudit is the last one that finished, on any proxy or by hand.
type LastAudit struct {
	AuditReport
	Ended time.Time
}

// A probe asks a dependency in the background, once at a time and only on demand.
type probe struct {
	began, ended time.Time
	done         chan struct{}
}

// An examiner keeps the probes and their latest results.
type examiner struct {
	mu              sync.Mutex
	database, redis probe
	feeds           []*meteredFeed
	found           Health

	oldestRepair int64 // its id; items carry no time, so their age counts from first sight
	firstSeen    time.Time
}

type meteredFeed struct {
	changes.Meter
	probe
	name string
}

func (s *Store) meter(feed changes.Feed) changes.Feed {
	f := &meteredFeed{Meter: changes.Meter{Feed: feed}, name: "changes"}
	if named, ok := feed.(interface{ Setting() string }); ok {
		f.name = named.Setting()
	}
	s.examiner.mu.Lock()
	defer s.examiner.mu.Unlock()
	s.examiner.feeds = append(s.examiner.feeds, f)
	return f
}

// Health asks the dependencies, unless it has just done so. It returns within
// healthWait, with the former results of those that have not answered by then.
func (s *Store) Health() Health {
	e := &s.examiner
	e.mu.Lock()
	probes := []probe{e.start(&e.database, s.probeDatabase), e.start(&e.redis, s.probeRedis)}
	for _, f := range e.feeds {
		probes = append(probes, e.start(&f.probe, func() { f.Measure(s.closing) }))
	}
	e.mu.Unlock()
	for _, p := range probes {
		select {
		case <-p.done:
		case <-time.After(time.Until(p.began.Add(healthWait))):
		}
	}

	e.mu.Lock()
	h, feeds := e.found, slices.Clone(e.feeds)
	e.mu.Unlock()
	for _, f := range feeds {
		h.Feeds = append(h.Feeds, FeedHealth{f.name, f.Progress()})
	}
	if pooled, ok := s.db.(database.Pooled); ok {
		h.Pool = pooled.Pool()
	}
	if set, ok := s.db.(*replicas.Set); ok {
		h.Servers = byAddress(set.Stats())
	}
	if h.Redis = s.cache.Stats().Redis; h.Redis != cache.None {
		h.MemoryRepairs = &Backlog{}
		h.MemoryRepairs.Length, h.MemoryRepairs.Age = s.cache.Owed()
	}
	return h
}

// byAddress merges the entries of an address that is listed more than once.
func byAddress(all []ServerHealth) (merged []ServerHealth) {
	for _, s := range all {
		i := slices.IndexFunc(merged, func(m ServerHealth) bool { return m.Address == s.Address })
		if i < 0 {
			merged = append(merged, s)
			continue
		}
		m := &merged[i]
		if m.Primary, m.Loads = m.Primary || s.Primary, m.Loads+s.Loads; s.Problem == nil {
			m.Problem = nil
		}
	}
	return merged
}

// start is called with mu held.
func (e *examiner) start(p *probe, run func()) probe {
	if running := p.ended.Before(p.began); !running && time.Since(p.began) > healthLife {
		done := make(chan struct{})
		p.began, p.done = time.Now(), done
		go func() {
			defer close(done)
			run()
			e.update(func(*Health) { p.ended = time.Now() })
		}()
	}
	return *p
}

func (e *examiner) update(change func(*Health)) {
	e.mu.Lock()
	defer e.mu.Unlock()
	change(&e.found)
}

func (s *Store) probeDatabase() {
	ctx, cancel := context.WithTimeout(s.closing, probeLimit)
	defer cancel()
	e, began := &s.examiner, time.Now()
	_, err := s.db.Query(ctx, "SELECT 1")
	if s.closing.Err() != nil { // a reload is no outage
		return
	}
	e.update(func(h *Health) { h.Database = &Contact{time.Since(began), err} })
	if s.repairs == nil {
		return
	}
	depth, err := s.repairs.Depth(ctx)
	e.update(func(h *Health) {
		if h.DurableRepairs, h.DeadLetters = nil, nil; err != nil {
			return
		}
		if depth.Oldest != e.oldestRepair || depth.Items == 0 {
			e.oldestRepair, e.firstSeen = depth.Oldest, began
		}
		h.DurableRepairs, h.DeadLetters = &Backlog{depth.Items, began.Sub(e.firstSeen)}, &depth.Letters
	})
}

func (s *Store) probeRedis() {
	if s.cache.Solo() {
		return
	}
	began := time.Now()
	note, err := s.cache.Noted("audit")
	contact := &Contact{time.Since(began), err}
	var queued *Backlog
	if err == nil {
		if length, age, err := s.queue.Depth(); err == nil && (s.writesBehind || length > 0) {
			queued = &Backlog{length, age}
		}
	}
	s.examiner.update(func(h *Health) {
		h.RedisContact, h.WriteBehind = contact, queued
		var a LastAudit
		var ended int64
		if _, err := fmt.Sscanf(note, auditNote, &ended, &a.Checked, &a.Wrong, &a.Repaired); err == nil {
			a.Ended, h.Audit = time.UnixMilli(ended), &a
		}
	})
}

// auditNote is the format of a LastAudit in Redis.
const auditNote = "audit 1: %d %d %d %d"

func (s *Store) noteAudit(r AuditReport) {
	if err := s.cache.Note("audit", fmt.Sprintf(auditNote, time.Now().UnixMilli(), r.Checked, r.Wrong, r.Repaired)); err != nil {
		s.log.Warn("cannot store the audit's totals, so the metrics lack them", "error", err)
	}
}
