package backend

import (
	"bytes"
	"sync/atomic"
	"time"

	"github.com/throughline/throughline/backend/cache"
	"github.com/throughline/throughline/schema"
)

// A Watch is a key's row as it was read, and whether it has changed since.
// Every Watch must be stopped.
type Watch struct {
	Key schema.Key
	Result

	watcher *cache.Watcher
	entries []*cache.Entry // that were read for it
	timer   atomic.Pointer[time.Timer]
	changed atomic.Bool
	tell    func()
	until   time.Time // when a collection's first member expires, unless zero
}

// Watch reads keys for WATCH. Tx.Unchanged gives the verdict.
func (s *Store) Watch(keys []schema.Key) []*Watch {
	s.cache.CatchUp() // the notice of an earlier write must not count
	watches := s.watch(keys, func(int) {})
	for _, w := range watches {
		if isCollection(w.Key) { // no lock could hold it still until the commit
			w.Err = errCollectionInTx
		}
	}
	return watches
}

// Track reads keys for a client's own cache. It calls outdated with a key's index
// once that copy must go: after a change, at the row's expiry, after the table's
// ttl, or when it cannot be confirmed within max_staleness. It may do so before it returns, or from any goroutine, where
// outdated must not block.
func (s *Store) Track(keys []schema.Key, outdated func(i int)) []*Watch {
	watches := s.watch(keys, outdated)
	deaf := s.cache.Deaf()
	for _, w := range watches {
		if life := s.lifeOfCopy(w); deaf || life <= 0 {
			w.watcher.Outdate()
		} else if !w.changed.Load() {
			w.timer.Store(time.AfterFunc(life, w.watcher.Outdate))
			for _, e := range w.entries {
				w.watcher.Hold(e)
			}
		}
		w.entries = nil
	}
	return watches
}

// lifeOfCopy returns how long a client may keep what w has read.
func (s *Store) lifeOfCopy(w *Watch) time.Duration {
	t := w.Key.Mapping.Table
	life, missing, cached, until, expires := t.TTL, t.MissingTTL, t.Cache, w.until, !w.until.IsZero()
	if c := s.collections[w.Key.Mapping.Collection]; c != nil {
		life, missing, cached = c.ttl, c.missingTTL, c.cache
	} else {
		until, expires = t.ExpiresAt(w.Row)
	}
	switch {
	case !cached:
		return 0
	case !w.Row.Exists():
		return missing
	case expires:
		return min(life, time.Until(until))
	}
	return life
}

func (s *Store) watch(keys []schema.Key, changed func(i int)) []*Watch {
	watches := make([]*Watch, len(keys))
	for i, key := range keys {
		key.ID = bytes.Clone(key.ID)
		w := &Watch{Key: key, tell: func() { changed(i) }}
		w.watcher, watches[i] = s.cache.Watcher(w.notice), w
	}
	for i, result := range s.read(keys, watches, s.deadline()) {
		watches[i].Result = result
	}
	return watches
}

func (w *Watch) notice() {
	w.changed.Store(true)
	w.Stop()
	w.tell()
}

// Stop ends the watch.
func (w *Watch) Stop() {
	w.watcher.Stop()
	if timer := w.timer.Load(); timer != nil {
		timer.Stop()
	}
}

// Unchanged reports whether no watched row has been written since it was read.
// The watches' keys must be among the Write's. Of plain SQL writes it sees those
// that left a different value.
func (tx *Tx) Unchanged(watches []*Watch) (bool, error) {
	if len(watches) > 0 {
		// The rows are locked, so whoever wrote them has sent a notice by now.
		tx.store.cache.CatchUp()
	}
	for _, w := range watches {
		if w.Err != nil || w.changed.Load() {
			return false, nil
		}
		row, err := tx.Get(w.Key)
		if err != nil {
			return false, err
		}
		if tx.indexes[w.Key.Mapping.Index].exposed(row) != w.Row {
			tx.Evict(w.Key, row) // or the client's next try would read the same old copy
			return false, nil
		}
	}
	return true, nil
}
