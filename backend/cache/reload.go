package cache

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/throughline/throughline/internal/batch"
)

// An entry past its life is still served for its table's StaleFor, while one
// proxy reloads it in the background.

// maxReloads bounds the entries that wait for that. The others are taken up
// when they are read again.
const maxReloads = 10_000

type reloads struct {
	queue batch.Queue[[]*Entry]
	mu    sync.Mutex
	names map[string]bool
}

func (e *Entry) stale() bool {
	return e.Source.table.StaleFor > 0 && e.state == found && e.Err == nil && time.Since(e.loaded) >= e.Life
}

func (s *Source) reloadSoon(e *Entry) {
	r := &s.reloads
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.names[e.Name] || len(r.names) >= maxReloads {
		return
	}
	r.names[e.Name] = true
	again := &Entry{Source: s, Name: e.Name, Key: e.Key}
	go func() {
		_ = r.queue.Do([]*Entry{again}, batch.Terms{Size: 1, Deadline: time.Now().Add(fillLife)}) // the next read tries again
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.names, again.Name)
	}()
}

func (s *Source) reload(ctx context.Context, requests [][]*Entry) {
	c, entries := s.cache, slices.Concat(requests...)
	for _, e := range entries {
		_, _, e.ticket = c.local.get(s.table, []byte(e.Name), now(), false)
	}
	c.sendLater()
	c.shared.fetch(entries)
	var gone, stale []*Entry
	for _, e := range entries {
		switch {
		case e.state != found:
			gone = append(gone, e)
		case e.stale():
			stale = append(stale, e)
		default:
			c.local.install(e) // another proxy has done it
		}
	}
	if stale = c.shared.claim(stale); len(stale) > 0 {
		c.misses.Add(uint64(len(stale)))
		if err := s.load(ctx, stale); err == nil { // otherwise the old values stay
			settle(stale, nil)
			s.keep(stale)
		}
	}
	deadline, _ := ctx.Deadline()
	s.read(gone, deadline)
}
