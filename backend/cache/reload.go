package cache

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/throughline/throughline/backend/batch"
)

// One proxy reloads an entry while all go on serving it: ahead of its bound
// (uses.go), or for its table's StaleFor after its end.

const (
	// The bounds of one query's entries.
	maxReloadBatch = 2500
	maxReloadBytes = 8 << 20
	// maxStale bounds the stale entries that wait. The others are taken up when
	// they are read again.
	maxStale = 10_000
)

type staleEntries struct {
	queue batch.Queue[*Entry]
	mu    sync.Mutex
	names map[string]bool
}

func (s *Source) reloadSoon(e *Entry) {
	r := &s.stale
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.names[e.Name] || len(r.names) >= maxStale {
		return
	}
	r.names[e.Name] = true
	again := &Entry{Source: s, Name: e.Name, Key: e.Key}
	go func() {
		_ = r.queue.Do(again, batch.Terms{Size: 1, Deadline: time.Now().Add(fillLife)}) // the next read tries again
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.names, again.Name)
	}()
}

// reload answers the entries with new copies, but for those that another proxy is reloading.
func (s *Source) reload(entries []*Entry) {
	c, deadline := s.cache, time.Now().Add(fillLife)
	ctx, cancel := context.WithDeadline(c.closing, deadline)
	defer cancel()
	for _, e := range entries {
		e.reloading = true
		e.ticket = c.local.ticket(s.table, e.Name)
	}
	c.sendLater()
	c.shared.fetch(entries)

	var gone, old []*Entry
	at := now()
	for _, e := range entries {
		switch {
		case e.state != found:
			gone = append(gone, e)
		case e.Pin == "" && (at >= e.expires || at-e.loaded >= s.twentieths(joinAge)):
			e.state = awaited
			old = append(old, e)
		default:
			c.local.install(e) // another proxy has done it
		}
	}
	if old = c.shared.claim(old); len(old) > 0 {
		s.query(ctx, old)
		s.keep(old)
	}
	for part := range slices.Chunk(gone, s.reloadBatch) {
		s.read(part, deadline)
	}
}
