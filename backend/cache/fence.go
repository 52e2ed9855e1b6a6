package cache

import (
	"errors"

	"github.com/throughline/throughline/backend/cache/epoch"
	"github.com/throughline/throughline/backend/cache/shared"
	"github.com/throughline/throughline/backend/clock"
)

// A Fence keeps entries and tables out of every cache while a write commits.
// A write goes Raise, Check, commit, Lift. It is for one goroutine.
type Fence struct {
	cache  *Cache
	shared shared.Fence
	raised clock.Instant
}

// FenceOptions describe a write.
type FenceOptions struct {
	Names []string
	// Fresh are entries among the names, with their new values. Lift stores those that
	// Raise has given a Stored, where nothing else has touched their fence.
	Fresh []*Entry
	// Queued is set if it applies queued writes. Any other fails at a pin, with shared.ErrPinned.
	Queued bool
}

// ErrStalled means that a fence has stood for too long to commit behind it.
var ErrStalled = errors.New("the proxy stalled before the commit")

// Raise returns when no proxy serves a copy of the names. Even if it fails, the Fence
// must be lifted or abandoned once the write is over. After a shared.EpochWait the
// write must not commit; after shared.ErrAway alone it may, unfenced.
func (c *Cache) Raise(o FenceOptions) (*Fence, error) {
	f := &Fence{cache: c, raised: c.clock.Now()}
	f.shared = shared.Fence{Names: o.Names, Token: shared.NewToken(), OverPins: o.Queued, Allowed: clock.Forever}
	if len(o.Fresh) > 0 {
		f.shared.Fresh = slotsOf(o.Fresh)
	}
	err := c.shared.Fence(&f.shared)
	// Only now: a read that asked Redis before the fence holds an older ticket.
	c.tables.Drop(f.shared.Names)
	return f, err
}

// Check must come last before the commit. It fails if the process has stalled for
// so long that the fence, or the lease on the epoch record, might not cover it.
func (f *Fence) Check() error {
	switch now := f.cache.clock.Now(); {
	case now-f.raised > shared.FenceLife-epoch.CommitLife:
		return ErrStalled
	case now >= f.shared.Allowed:
		return f.shared.TooLate
	}
	return nil
}

// Lift removes the fence, and invalidates its names Everywhere.
func (f *Fence) Lift() error { return f.cache.invalidateEverywhere(&f.shared) }

// Abandon removes the fence of a write that changed nothing.
func (f *Fence) Abandon() {
	f.Doubt()
	_, _ = f.cache.shared.Invalidate(&f.shared, false) // otherwise it expires
}

// Doubt keeps Lift from storing rows that may never have been committed.
func (f *Fence) Doubt() { f.shared.Fresh = nil }

// Extend gives a fence that still stands a new life.
func (f *Fence) Extend() { f.cache.shared.Extend(&f.shared) }

// Adopt makes a standing fence of the Cache that c has succeeded one of its own.
func (c *Cache) Adopt(f *Fence) {
	f.cache = c
	f.shared.Foreign = true
}
