package cache

import (
	"sync"
	"sync/atomic"
)

// A Watcher hears of the first notice for any entry that it follows.
type Watcher struct {
	all     *watchers
	noticed func()
	names   []string // guarded by all.mu
	done    bool     // likewise
}

type watchers struct {
	inUse  atomic.Bool // spares notices the lock while nobody watches
	mu     sync.Mutex
	byName map[string]map[*Watcher]struct{}
}

// Watcher returns a Watcher that calls noticed, which must not block.
func (c *Cache) Watcher(noticed func()) *Watcher { return &Watcher{all: c.watchers, noticed: noticed} }

// CatchUp returns once the notices sent so far have been handled, unless Redis is away.
func (c *Cache) CatchUp() { c.shared.catchUp() }

// Follow must be called before e is read.
func (w *Watcher) Follow(t *Table, e *Entry) {
	all := w.all
	all.mu.Lock()
	defer all.mu.Unlock()
	if w.done {
		return
	}
	for _, name := range []string{t.name, e.Name} {
		if all.byName[name] == nil {
			all.byName[name] = map[*Watcher]struct{}{}
		}
		all.byName[name][w] = struct{}{}
		w.names = append(w.names, name)
	}
	all.inUse.Store(true)
}

// Stop reports whether it came before any notice.
func (w *Watcher) Stop() bool {
	w.all.mu.Lock()
	defer w.all.mu.Unlock()
	return w.stop()
}

func (w *Watcher) stop() bool {
	for _, name := range w.names {
		if delete(w.all.byName[name], w); len(w.all.byName[name]) == 0 {
			delete(w.all.byName, name)
		}
	}
	w.all.inUse.Store(len(w.all.byName) > 0)
	first := !w.done
	w.names, w.done = nil, true
	return first
}

func (all *watchers) notify(names []string) {
	if !all.inUse.Load() {
		return
	}
	var noticed []func()
	all.mu.Lock()
	for _, name := range names {
		for w := range all.byName[name] {
			w.stop()
			noticed = append(noticed, w.noticed)
		}
	}
	all.mu.Unlock()
	for _, f := range noticed {
		f()
	}
}
