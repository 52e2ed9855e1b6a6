package cache

import (
	"math"
	"sync"
	"time"
)

// solo stands in for Redis on a single node. It stores no values, and as its
// only reader hears of every write at once, it needs only count fences.
type solo struct {
	cache  *Cache
	mu     sync.Mutex
	fences map[string]int
}

func newSolo(c *Cache) *solo { return &solo{cache: c, fences: map[string]int{}} }

func (s *solo) lease(t *Table, entries []*Entry) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range entries {
		if s.fences[t.name] == 0 && s.fences[e.Name] == 0 {
			e.state = leased
		}
	}
}

func (s *solo) fence(f *Fence) error {
	s.count(f, +1)
	return nil
}

func (s *solo) invalidate(f *Fence, _ bool) (bool, error) {
	if f.token != "" {
		s.count(f, -1)
	}
	return true, nil
}

func (s *solo) vouch(tables []string, asOf instant) error {
	s.cache.takeProof(tables, asOf)
	return nil
}

func (s *solo) count(f *Fence, step int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, name := range f.names {
		if s.fences[name] += step; s.fences[name] == 0 {
			delete(s.fences, name)
		}
	}
}

func (*solo) leasedUntil(*Table, int) instant    { return math.MaxInt64 }
func (*solo) renew(*Table, int)                  {}
func (*solo) renewSoon(int)                      {}
func (*solo) catchUp()                           {}
func (*solo) fetch([]*Entry)                     {}
func (*solo) codec(*Table, int) codec            { return codec{} }
func (*solo) fill([]*Entry)                      {}
func (*solo) claim([]*Entry) []*Entry            { return nil }
func (*solo) extend(*Fence)                      {}
func (*solo) invalidateAll() error               { return nil }
func (*solo) enlist(string, time.Duration) error { return nil }
func (*solo) reachable() bool                    { return true }
func (*solo) status() Status                     { return None }
func (*solo) close()                             {}
