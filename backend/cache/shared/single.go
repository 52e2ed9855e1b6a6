package shared

import (
	"sync"

	"github.com/throughline/throughline/backend/clock"
)

// A SingleNode is the Tier of a proxy that is the only one. It hears of every write
// at once and stores no values, so it needs only count fences.
type SingleNode struct {
	endlessLease
	noValues
	listener Listener

	mu     sync.Mutex
	fences map[string]int
}

// Start implements Tier.
func (s *SingleNode) Start(l Listener) error {
	s.listener = l
	s.fences = map[string]int{}
	return nil
}

// Succeed implements Tier. Nothing is cached while old may write unheard, and the
// fences that it leaves go on standing.
func (s *SingleNode) Succeed(old Tier) (done func()) {
	all := []string{Everything}
	s.count(all, +1)
	s.listener.Drop(all)
	return func() {
		for name, writers := range old.(*SingleNode).fences {
			s.count([]string{name}, writers)
		}
		s.count(all, -1)
		s.listener.Drop(all)
	}
}

// Lease implements Tier. The local tier's tickets stand in for fill leases.
func (s *SingleNode) Lease(t *Table, slots []*Slot) {
	s.mu.Lock()
	defer s.mu.Unlock()
	whole := s.fences[Everything] + s.fences[t.Name]
	for _, slot := range slots {
		slot.State = Leased
		if whole+s.fences[slot.Name] > 0 {
			slot.State = Fenced
		}
	}
}

// Fence implements Tier.
func (s *SingleNode) Fence(f *Fence) error {
	s.count(f.Names, +1)
	return nil
}

// Invalidate implements Tier.
func (s *SingleNode) Invalidate(f *Fence, _ bool) (intact bool, err error) {
	if f.Token != "" {
		s.count(f.Names, -1)
	}
	return true, nil
}

// Vouch implements Tier.
func (s *SingleNode) Vouch(tables []string, asOf clock.Instant) error {
	s.listener.Vouched(tables, asOf)
	return nil
}

func (s *SingleNode) count(names []string, step int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, name := range names {
		s.fences[name] += step
		if s.fences[name] == 0 {
			delete(s.fences, name)
		}
	}
}

// endlessLease is the part of a SingleNode that nothing can cut off or let expire.
type endlessLease struct{}

func (endlessLease) Shards() int                           { return 1 }
func (endlessLease) ShardOf(*Table, uint32) int            { return 0 }
func (endlessLease) LeasedUntil(*Table, int) clock.Instant { return clock.Forever }
func (endlessLease) RenewLease(*Table, int)                {}
func (endlessLease) Extend(*Fence)                         {}
func (endlessLease) Status() Status                        { return None }
func (endlessLease) Reachable() bool                       { return true }
func (endlessLease) Close()                                {}

type noValues struct{}

func (noValues) Fetch([]*Slot) {}
func (noValues) Claim([]*Slot) {}
func (noValues) Fill([]*Slot)  {}
