package cache

import (
	"sync"
	"sync/atomic"
)

// later holds the invalidations of writes that have been acknowledged without
// them. It stays short: each writer starts its sending, and what fails is owed.
type later struct {
	mu      sync.Mutex
	names   []string
	unsent  atomic.Int64 // names that are queued or on their way
	sending sync.Mutex
}

// InvalidateSoon drops entries of eventual tables in the background. This
// proxy's own reads wait for that, so they see its writes.
func (c *Cache) InvalidateSoon(names []string) {
	if len(names) == 0 {
		return
	}
	c.later.mu.Lock()
	c.later.names = append(c.later.names, names...)
	c.later.unsent.Add(int64(len(names)))
	c.later.mu.Unlock()
	// Only now: a read with a newer ticket than this drop must find them unsent.
	c.drop(names)
	go c.sendLater()
}

// sendLater returns once the invalidations queued so far are done or owed.
func (c *Cache) sendLater() {
	l := &c.later
	if l.unsent.Load() == 0 {
		return
	}
	l.sending.Lock()
	defer l.sending.Unlock()
	l.mu.Lock()
	names := l.names
	l.names = nil
	l.mu.Unlock()
	if len(names) > 0 {
		_, _ = (&Fence{cache: c, names: names}).invalidate() // a failure is owed, and a new master starts empty
		l.unsent.Add(-int64(len(names)))
	}
}
