package backend

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/throughline/throughline/backend/cache"
)

const (
	evictionTick = 10 * time.Millisecond
	// maxEvictions bounds the entries that wait; past it, whole tables do.
	maxEvictions = 1_000_000
)

// A timetable holds the evictions that are due later.
type timetable struct {
	mu     sync.Mutex
	due    map[int64]map[string]bool // by tick, in Unix milliseconds
	timers map[int64]*time.Timer
	count  int
}

// evictAt drops entries from every cache within a tick after this time, if this
// proxy lives until then.
func (s *Store) evictAt(at time.Time, names ...string) {
	at = at.Add(evictionTick - 1).Truncate(evictionTick)
	tt, tick := &s.timetable, at.UnixMilli()
	tt.mu.Lock()
	defer tt.mu.Unlock()
	if tt.due[tick] == nil {
		tt.due[tick] = map[string]bool{}
		tt.timers[tick] = time.AfterFunc(time.Until(at), func() {
			if s.closing.Err() == nil { // otherwise they are left for TakeOver
				_ = s.cache.Evict(tt.take(tick)) // the cache makes up for a failure
			}
		})
	}
	tt.count -= len(tt.due[tick])
	full := tt.count+len(tt.due[tick]) >= maxEvictions
	for _, name := range names {
		if full {
			name = cache.TableOf(name)
		}
		tt.due[tick][name] = true
	}
	tt.count += len(tt.due[tick])
}

// take removes a tick and returns its names.
func (tt *timetable) take(tick int64) []string {
	tt.mu.Lock()
	defer tt.mu.Unlock()
	names := keysOf(tt.due[tick])
	if timer := tt.timers[tick]; timer != nil {
		timer.Stop()
	}
	delete(tt.due, tick)
	delete(tt.timers, tick)
	tt.count -= len(names)
	return names
}

func (tt *timetable) ticks() []int64 {
	tt.mu.Lock()
	defer tt.mu.Unlock()
	return slices.Collect(maps.Keys(tt.due))
}
