package backend

import (
	"sync"
	"time"

	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/schema"
)

const (
	sweepEvery = 2 * time.Second
	// sweepShare stretches that for a table that is slow to search, so that
	// sweeping takes at most one part in this many of the time.
	sweepShare = 100
	sweepBatch = 500
)

// live hides an expired row. Every tier holds the expiry with the row, so all
// of them agree on it before anything is deleted.
func live(t *schema.Table, row schema.Row) schema.Row {
	if t.Expiry != nil && t.Expired(row, time.Now()) {
		return ""
	}
	return row
}

// keepSwept deletes t's expired rows until the Store closes.
func (s *Store) keepSwept(t *schema.Table) {
	for pause := sweepEvery; s.sleep(pause); {
		searching, err := s.sweep(t)
		if pause = max(sweepEvery, searching*sweepShare); err != nil && s.closing.Err() == nil {
			s.log.Warn("cannot delete expired rows", "table", t.ID(), "error", err)
			pause = max(pause, time.Minute)
		}
	}
}

// sweep returns how long its last search took.
func (s *Store) sweep(t *schema.Table) (searching time.Duration, failure error) {
	page := database.Page{Index: t.Primary, Limit: sweepBatch, ExpiredBy: time.Now()}
	for {
		began := time.Now()
		rows, err := s.list(page)
		if searching = time.Since(began); err != nil {
			return searching, err
		}
		writes := make([]*Write, len(rows))
		for i, row := range rows {
			page.After = t.Primary.Key(row)
			key := s.indexes[t.Primary].key(page.After)
			writes[i] = &Write{Keys: []schema.Key{key}, Apply: func(tx *Tx) (err error) {
				// Locking has deleted the row if it is still expired; write-behind does so on finding it.
				if tx.pins != nil {
					_, err = tx.find(key)
				}
				return err
			}}
		}
		s.Write(writes)
		for _, w := range writes {
			if w.Err != nil {
				failure = w.Err
			}
		}
		if len(rows) < sweepBatch {
			return searching, failure
		}
	}
}

// sleep reports false if the Store closes first.
func (s *Store) sleep(d time.Duration) bool {
	select {
	case <-s.closing.Done():
		return false
	case <-time.After(d):
		return true
	}
}

const (
	evictionTick = 100 * time.Millisecond
	// maxEvictions bounds the entries that wait; past it, whole tables do.
	maxEvictions = 1_000_000
)

// A timetable holds the evictions that are due later.
type timetable struct {
	mu    sync.Mutex
	due   map[int64]map[string]bool // by tick
	count int
}

// evictAt drops entries of t from every cache at about this time, if this proxy lives until then.
func (s *Store) evictAt(at time.Time, t *schema.Table, names ...string) {
	tt := &s.timetable
	tt.mu.Lock()
	defer tt.mu.Unlock()
	if tt.count >= maxEvictions {
		names = []string{t.ID()}
	}
	at = at.Truncate(evictionTick)
	tick := at.UnixMilli()
	if tt.due[tick] == nil {
		tt.due[tick] = map[string]bool{}
		time.AfterFunc(time.Until(at), func() {
			tt.mu.Lock()
			due := tt.due[tick]
			delete(tt.due, tick)
			tt.count -= len(due)
			tt.mu.Unlock()
			if s.closing.Err() == nil {
				_ = s.cache.Evict(keysOf(due)) // the cache makes up for a failure
			}
		})
	}
	tt.count -= len(tt.due[tick])
	for _, name := range names {
		tt.due[tick][name] = true
	}
	tt.count += len(tt.due[tick])
}
