// Package resp owns the bytes of a client connection: it cuts the input into
// commands within stated limits, encodes replies in RESP2 and RESP3, and sends
// them without waiting for a client that is still writing. It knows no commands.
package resp

import (
	"errors"
	"sync"
	"sync/atomic"
)

// ErrBudget is given to the buffer that had to go.
var ErrBudget = errors.New("all clients together hold more than limits.buffers, and this one held the most")

// A Budget bounds the buffers of all connections together. When it runs out the
// largest buffer goes, not the latest, so that hoarders cannot starve the rest.
type Budget struct {
	limit int64
	used  atomic.Int64 // changed under mu

	mu      sync.Mutex
	holders map[*Share]struct{}
}

// NewBudget returns a Budget of so many bytes.
func NewBudget(bytes int) *Budget {
	return &Budget{limit: int64(bytes), holders: map[*Share]struct{}{}}
}

// A Share is one buffer's part of a Budget. Any goroutine may use it. A nil
// Share is unlimited.
type Share struct {
	budget  *Budget
	revoke  func()
	held    atomic.Int64 // changed under the budget's mu, as is revoked
	revoked atomic.Bool
}

// Share returns an empty Share. revoke, if not nil, runs in a goroutine of its
// own when the Share is revoked, to wake an owner that may be waiting.
func (b *Budget) Share(revoke func()) *Share { return &Share{budget: b, revoke: revoke} }

// Hold sets the size of the buffer. Once it returns ErrBudget it keeps doing so
// until the owner has dropped the buffer and called Release.
func (s *Share) Hold(bytes int) error {
	if s == nil {
		return nil
	}
	if size := int64(bytes); size != s.held.Load() {
		s.budget.resize(s, size)
	}
	if s.revoked.Load() {
		return ErrBudget
	}
	return nil
}

// Release empties the Share, and makes it usable again.
func (s *Share) Release() {
	if s.Hold(0) != nil {
		s.revoked.Store(false)
	}
}

// scarce reports whether buffers that can wait should stop growing.
func (s *Share) scarce() bool {
	return s != nil && s.budget.used.Load() > s.budget.limit/4*3
}

func (b *Budget) resize(s *Share, size int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if s.revoked.Load() {
		return
	}
	b.set(s, size)
	for b.used.Load() > b.limit {
		largest := s
		for other := range b.holders {
			if other.held.Load() > largest.held.Load() {
				largest = other
			}
		}
		largest.revoked.Store(true)
		b.set(largest, 0)
		if largest.revoke != nil {
			go largest.revoke()
		}
	}
}

func (b *Budget) set(s *Share, size int64) {
	b.used.Add(size - s.held.Swap(size))
	if size == 0 {
		delete(b.holders, s)
	} else {
		b.holders[s] = struct{}{}
	}
}
