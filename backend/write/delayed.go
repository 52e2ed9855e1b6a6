package write

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/throughline/throughline/backend/cache"
	"github.com/throughline/throughline/backend/cache/shared"
	"github.com/throughline/throughline/backend/clock"
	"github.com/throughline/throughline/backend/rows"
)

const (
	evictionTick = 10 * time.Millisecond
	// maxEvictions bounds the entries that wait; past it, whole tables do.
	maxEvictions = 1_000_000
)

// delayedEvictions holds the evictions that are due later.
type delayedEvictions struct {
	cache   *cache.Cache
	clock   clock.Clock
	closing context.Context

	mu    sync.Mutex
	due   map[int64]*dueEvictions // by tick, in Unix milliseconds
	count int
}

type dueEvictions struct {
	names rows.Names
	timer clock.Timer
}

// add drops entries from every cache within a tick after this time, if this proxy
// lives until then.
func (d *delayedEvictions) add(at time.Time, names ...string) {
	at = at.Add(evictionTick - 1).Truncate(evictionTick)
	tick := at.UnixMilli()
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.due[tick] == nil {
		d.due[tick] = &dueEvictions{rows.Names{}, d.clock.AfterFunc(time.Until(at), func() { d.evict(tick) })}
	}
	due := d.due[tick].names
	for _, name := range names {
		if d.count >= maxEvictions {
			name = shared.TableOf(name)
		}
		if !due[name] {
			due.Add(name)
			d.count++
		}
	}
}

func (d *delayedEvictions) evict(tick int64) {
	if d.closing.Err() == nil { // otherwise they are left for a successor
		_ = d.cache.Invalidate(d.take(tick), cache.Everywhere) // the cache makes up for a failure
	}
}

// take removes a tick and returns its names.
func (d *delayedEvictions) take(tick int64) []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	due := d.due[tick]
	if due == nil {
		return nil
	}
	due.timer.Stop()
	delete(d.due, tick)
	d.count -= len(due.names)
	return due.names.Sorted()
}

func (d *delayedEvictions) inherit(old *delayedEvictions) {
	old.mu.Lock()
	ticks := slices.Sorted(maps.Keys(old.due))
	old.mu.Unlock()
	for _, tick := range ticks {
		d.add(time.UnixMilli(tick), old.take(tick)...)
	}
}
