package cache

import (
	"cmp"
	"hash/maphash"
	"slices"
	"sync"
	"time"

	"github.com/throughline/throughline/schema"
)

// Entries that are being read, or that clients hold, are reloaded before they
// reach their bound. The times for that are in twentieths of the bound.
const (
	// An entry is due at this age, and takes those of joinAge along, so that a
	// table's entries come to share their queries.
	dueAge, joinAge = 11, 6
	// claimLife is how long other proxies leave an entry to the one that reloads it.
	claimLife = 5
	// lapseAge is when the holders of an entry that was not reloaded are told.
	lapseAge = 18
	// readMemory is how long an entry counts as being read.
	readMemory = 30
)

// maxUses bounds the entries, of all Sources, that are reloaded for their readers.
// Others are loaded when they are read.
const maxUses = 100_000

// uses are the entries of one Source that are reloaded ahead.
type uses struct {
	mu       sync.Mutex
	byName   map[string]*use // nil unless keepFresh runs
	lastRead instant
}

type use struct {
	key     schema.Row
	size    int
	loaded  instant // of the newest copy
	read    instant // 0 if it is only held
	holders map[*Watcher]holding
}

// A holding is the value that a client has, and when that was last found right.
type holding struct {
	print  uint64
	loaded instant
}

func (s *Source) twentieths(n int) time.Duration { return s.bound / 20 * time.Duration(n) }

// needsUses reports whether a copy with this life will have to be reloaded ahead,
// and whether that is near enough to take note of reads.
func (s *Source) needsUses(life time.Duration, anyAgeUntil, at instant) bool {
	return life > s.bound && anyAgeUntil-at < s.twentieths(20-dueAge+1)
}

// use returns an entry's use, and is called with mu held.
func (s *Source) use(name string, key schema.Row, size int, loaded instant) *use {
	if s.uses.byName == nil {
		s.uses.byName = map[string]*use{}
		go s.keepFresh()
	}
	u := s.uses.byName[name]
	if u == nil {
		u = &use{key: key, loaded: loaded}
		s.uses.byName[name] = u
	}
	u.size = size
	u.loaded = max(u.loaded, loaded)
	return u
}

func (s *Source) noteRead(name string, key schema.Row, size int, loaded instant) {
	s.uses.mu.Lock()
	defer s.uses.mu.Unlock()
	if u := s.uses.byName[name]; u == nil || u.read == 0 {
		if s.cache.useCount.Load() >= maxUses {
			return
		}
		s.cache.useCount.Add(1)
	}
	s.uses.lastRead = now()
	s.use(name, key, size, loaded).read = s.uses.lastRead
}

func (s *Source) hold(e *Entry, w *Watcher) {
	s.uses.mu.Lock()
	defer s.uses.mu.Unlock()
	u := s.use(e.Name, e.Key, len(e.Value), e.loaded)
	if u.holders == nil {
		u.holders = map[*Watcher]holding{}
	}
	u.holders[w] = holding{maphash.String(printSeed, e.Value), e.loaded}
}

func (s *Source) release(name string, w *Watcher) {
	s.uses.mu.Lock()
	defer s.uses.mu.Unlock()
	if u := s.uses.byName[name]; u != nil {
		delete(u.holders, w)
		if len(u.holders) == 0 && u.read == 0 {
			delete(s.uses.byName, name)
		}
	}
}

// keepFresh runs while the Source has uses. It never waits for a reload, so
// holders are told in time even if the table is locked.
func (s *Source) keepFresh() {
	reloading := make(chan struct{}, 1)
	for pause(s.cache.closing, min(max(s.twentieths(1), time.Millisecond), time.Second), nil) {
		due, lapsed, idle := s.review()
		for _, w := range lapsed {
			w.Outdate()
		}
		if idle {
			return
		}
		if due && len(reloading) == 0 && !s.cache.outage.ongoing() {
			reloading <- struct{}{}
			go func() {
				s.reloadUses()
				<-reloading
			}()
		}
	}
}

// review forgets the uses that have ended, and finds what the others need now.
func (s *Source) review() (due bool, lapsed []*Watcher, idle bool) {
	at := now()
	// The age of a copy that was loaded at the time of the proof.
	proofAge := at - (s.anyAgeUntil() - s.bound)
	s.uses.mu.Lock()
	defer s.uses.mu.Unlock()
	if len(s.uses.byName) == 0 {
		s.uses.byName = nil
		return false, nil, true
	}
	if proofAge < s.twentieths(dueAge) && s.uses.lastRead == 0 {
		return false, nil, false // there are only holders, and they need nothing
	}
	s.uses.lastRead = 0
	for name, u := range s.uses.byName {
		age := min(at-u.oldest(), proofAge)
		if u.read != 0 && (at-u.read > s.twentieths(readMemory) || min(at-u.loaded, proofAge) > s.bound) {
			u.read = 0
			s.cache.useCount.Add(-1)
		}
		if u.read == 0 && len(u.holders) == 0 {
			delete(s.uses.byName, name)
			continue
		}
		s.uses.lastRead = max(s.uses.lastRead, u.read)
		due = due || age >= s.twentieths(dueAge)
		for w, h := range u.holders {
			if min(at-h.loaded, proofAge) >= s.twentieths(lapseAge) {
				lapsed = append(lapsed, w)
			}
		}
	}
	return due, lapsed, false
}

// oldest returns when the oldest copy that is in use was loaded.
func (u *use) oldest() instant {
	oldest := u.loaded
	for _, h := range u.holders {
		oldest = min(oldest, h.loaded)
	}
	return oldest
}

func (s *Source) reloadUses() {
	type candidate struct {
		*Entry
		size int
	}
	var old []candidate
	at := now()
	s.uses.mu.Lock()
	for name, u := range s.uses.byName {
		if loaded := u.oldest(); at-loaded >= s.twentieths(joinAge) {
			old = append(old, candidate{&Entry{Source: s, Name: name, Key: u.key, loaded: loaded}, u.size})
		}
	}
	s.uses.mu.Unlock()
	slices.SortFunc(old, func(a, b candidate) int { return cmp.Compare(a.loaded, b.loaded) })

	for len(old) > 0 && now()-at < s.bound && !s.cache.outage.ongoing() && s.cache.closing.Err() == nil {
		var entries []*Entry
		for size := 0; len(old) > 0 && len(entries) < s.reloadBatch && size < maxReloadBytes; old = old[1:] {
			entries = append(entries, old[0].Entry)
			size += old[0].size
		}
		s.reload(entries)
		for _, w := range s.noteReloaded(entries) {
			w.Outdate()
		}
	}
}

// noteReloaded returns the holders of values that have changed.
func (s *Source) noteReloaded(entries []*Entry) (outdated []*Watcher) {
	s.uses.mu.Lock()
	defer s.uses.mu.Unlock()
	for _, e := range entries {
		u := s.uses.byName[e.Name]
		if u == nil || e.state != found || e.Err != nil {
			continue
		}
		u.size = len(e.Value)
		u.loaded = max(u.loaded, e.loaded)
		if len(u.holders) == 0 {
			continue
		}
		current := maphash.String(printSeed, e.Value)
		for w, h := range u.holders {
			switch {
			case e.loaded <= h.loaded:
			case h.print == current:
				u.holders[w] = holding{current, e.loaded}
			default:
				outdated = append(outdated, w)
			}
		}
	}
	return outdated
}
