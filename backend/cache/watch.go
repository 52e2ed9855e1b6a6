package cache

import (
	"sync"
	"sync/atomic"
)

// A Watcher hears of the first notice for any entry that it follows.
type Watcher struct {
	all     *watchers
	noticed func()
	names   []string    // guarded by all.mu
	held    []heldEntry // likewise
	done    bool        // likewise
}

type heldEntry struct {
	source *Source
	name   string
}

type watchers struct {
	inUse  atomic.Bool // spares notices the lock while nobody watches
	mu     sync.Mutex
	byName map[string]map[*Watcher]struct{}
}

// Watcher returns a Watcher that calls noticed, which must not block.
func (c *Cache) Watcher(noticed func()) *Watcher {
	return &Watcher{all: c.tables.watchers, noticed: noticed}
}

// Follow must be called before e is read.
func (w *Watcher) Follow(t *Table, e *Entry) {
	all := w.all
	all.mu.Lock()
	defer all.mu.Unlock()
	if w.done {
		return
	}
	for _, name := range []string{t.shared.Name, e.Name} {
		if all.byName[name] == nil {
			all.byName[name] = map[*Watcher]struct{}{}
		}
		all.byName[name][w] = struct{}{}
		w.names = append(w.names, name)
	}
	all.inUse.Store(true)
}

// Hold has the Watcher also hear when e, which has been read, turns out to have
// changed past the proxies, or cannot be read again within its bound.
func (w *Watcher) Hold(e *Entry) {
	s := e.Source
	if s.table == nil || s.OnlyProxies() {
		return
	}
	if s.cache.clock.Now() >= s.goodUntil(e.Loaded, s.anyAgeUntil())-s.twentieths(20-lapseAge) {
		w.Outdate() // no renewal could be in time
		return
	}
	w.all.mu.Lock()
	defer w.all.mu.Unlock()
	if !w.done {
		w.held = append(w.held, heldEntry{s, e.Name})
		s.hold(e, w)
	}
}

// Outdate acts as a notice would, unless there has been one.
func (w *Watcher) Outdate() {
	if w.Stop() {
		w.noticed()
	}
}

// Stop reports whether it came before any notice.
func (w *Watcher) Stop() bool {
	w.all.mu.Lock()
	defer w.all.mu.Unlock()
	return w.stop()
}

func (w *Watcher) stop() bool {
	for _, name := range w.names {
		delete(w.all.byName[name], w)
		if len(w.all.byName[name]) == 0 {
			delete(w.all.byName, name)
		}
	}
	for _, e := range w.held {
		e.source.release(e.name, w)
	}
	w.all.inUse.Store(len(w.all.byName) > 0)
	first := !w.done
	w.names, w.held, w.done = nil, nil, true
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
