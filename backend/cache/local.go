package cache

import (
	"hash/maphash"
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

const (
	segmentCount = 32
	// stripeCount is how finely the tier remembers which names had a notice. Two
	// names on one stripe cost each other an installation, never correctness.
	stripeCount = 512 * segmentCount
	// itemOverhead is the memory that an item takes beyond its name and value:
	// the list element and the map slot.
	itemOverhead = 170
	// promoteEvery is one in how many hits moves its item to the front of the LRU,
	// which costs more than the rest of the lookup.
	promoteEvery = 8
)

// local is the in-process tier: an LRU bounded in bytes.
type local struct {
	seed     maphash.Seed
	budget   int64 // of each segment
	segments [segmentCount]segment
	rings    [segmentCount]ring

	notices      [stripeCount]atomic.Uint32 // each changed under its segment's lock
	tableNotices atomic.Uint32
}

type segment struct {
	mu sync.Mutex
	// Keyed by the name's hash, so that looking up bytes needs no string.
	items *simplelru.LRU[uint64, item]
	bytes int64
	hits  uint64
}

// An item is laid out so that a hit touches little memory: it lies in the LRU's
// own element, and its name and value are one string.
type item struct {
	text            string
	nameLen         int32
	noted           bool // its Source knows that it is being read
	generation      uint64
	loaded, expires instant
}

// size allows for the allocator, which rounds up by an eighth or a page at most.
func (it *item) size() int64 { return int64(len(it.text)+min(len(it.text)/8, 8<<10)) + itemOverhead }

func (it *item) value() string { return it.text[it.nameLen:] }

// A ticket is taken before asking Redis for an entry. It admits the answer to
// the local tier only if no notice for the entry has come since.
type ticket struct {
	stripe, notices uint32
	generation      uint64
}

func newLocal(bytes int64) *local {
	memo := min(bytes/memoShare, maxMemo)
	l := &local{seed: maphash.MakeSeed(), budget: (bytes - memo) / segmentCount}
	for i := range l.segments {
		l.rings[i] = newRing(int(memo / segmentCount))
		s := &l.segments[i]
		// The only error is for a size below 1.
		s.items, _ = simplelru.NewLRU(math.MaxInt, func(_ uint64, it item) { s.bytes -= it.size() })
	}
	return l
}

func (l *local) lock(hash uint64) (s *segment, notices *atomic.Uint32) {
	s = &l.segments[hash%segmentCount]
	s.mu.Lock()
	return s, &l.notices[hash%stripeCount]
}

func (l *local) ticket(t *Table, name string) ticket {
	stripe := maphash.String(l.seed, name) % stripeCount
	return ticket{uint32(stripe), l.notices[stripe].Load(), t.generation.Load()}
}

// A lookup is what the local tier has under a name.
type lookup struct {
	item             // its expires is no later than its bound; empty if there is none
	ticket    ticket // for fetching it
	usable    bool   // as far as its age goes
	firstRead bool   // its Source should hear of this read
}

// get finds the item called name. It counts a hit only if the caller holds a
// lease and so can serve it.
func (l *local) get(source *Source, name []byte, at instant, leased bool) (found lookup) {
	if l.budget == 0 {
		return found
	}
	t, anyAgeUntil := source.table, source.anyAgeUntil()
	hash := maphash.Bytes(l.seed, name)
	s, notices := l.lock(hash)
	defer s.mu.Unlock()
	found.ticket = ticket{uint32(hash % stripeCount), notices.Load(), t.generation.Load()}
	it, ok := s.items.Peek(hash)
	if !ok || it.text[:it.nameLen] != string(name) {
		return found
	}
	if it.generation != found.ticket.generation || it.expires+source.staleFor <= at {
		s.items.Remove(hash)
		return found
	}
	found.item = it
	found.expires = min(it.expires, source.goodUntil(it.loaded, anyAgeUntil))
	found.usable = at < found.expires+source.staleFor
	if !found.usable || !leased {
		return found
	}
	s.hits++
	found.firstRead = !it.noted && source.needsUses(it.expires-it.loaded, anyAgeUntil, at)
	if found.firstRead {
		it.noted = true
		s.items.Add(hash, it)
	} else if rand.Uint32()%promoteEvery == 0 {
		s.items.Get(hash)
	}
	return found
}

// install keeps a copy of e if its ticket is still good.
func (l *local) install(e *Entry) {
	if l.budget == 0 || e.Life == 0 {
		return
	}
	it := item{text: e.Name + e.Value, nameLen: int32(len(e.Name)), generation: e.ticket.generation, loaded: e.loaded, expires: e.loaded + e.Life}
	hash := maphash.String(l.seed, e.Name)
	s, notices := l.lock(hash)
	defer s.mu.Unlock()
	if notices.Load() != e.ticket.notices {
		return
	}
	if old, ok := s.items.Peek(hash); ok && old.text != it.text {
		notices.Add(1) // ends the memo's records of it
	}
	s.items.Remove(hash) // overwriting would skip the eviction callback
	if it.size() > l.budget {
		return
	}
	s.items.Add(hash, it)
	for s.bytes += it.size(); s.bytes > l.budget; {
		s.items.RemoveOldest()
	}
}

func (l *local) drop(name string) {
	hash := maphash.String(l.seed, name)
	s, notices := l.lock(hash)
	defer s.mu.Unlock()
	notices.Add(1)
	s.items.Remove(hash)
}

func (l *local) stats() (hits uint64, bytes int64) {
	for i := range l.segments {
		s := &l.segments[i]
		s.mu.Lock()
		hits, bytes = hits+s.hits, bytes+s.bytes
		s.mu.Unlock()
		r := &l.rings[i]
		r.mu.Lock()
		hits += r.hits
		r.mu.Unlock()
	}
	return hits, bytes
}
