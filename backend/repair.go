package backend

import (
	"context"
	"errors"
	"time"

	"github.com/throughline/throughline/backend/cache"
	"github.com/throughline/throughline/backend/repair"
)

const (
	// drainEvery is how often an idle proxy asks the database for queued invalidations.
	drainEvery = time.Second
	// drainTick is how soon it notices that Redis is back, which costs no query.
	drainTick = 50 * time.Millisecond
)

// queueRepair is for a write that commits without a fence. Its invalidation then
// survives this proxy, if the repair tables are installed.
func (s *Store) queueRepair(tx *Tx, names []string) error {
	if s.repairs == nil || s.cache.Solo() {
		return nil
	}
	return s.repairs.Enqueue(tx.ctx, tx.sql, names)
}

// keepDrained works off every proxy's queued invalidations until the Store closes.
func (s *Store) keepDrained() {
	drain := repair.Drain{Tables: s.repairs, Invalidate: s.cache.Repair, Outage: cache.ErrAway, Log: s.log}
	var next time.Time
	for failing := false; s.sleep(drainTick); {
		if s.cache.Away() {
			next = time.Time{}
			continue
		}
		for time.Now().After(next) {
			ctx, cancel := context.WithTimeout(s.closing, s.timeout)
			more, err := drain.Round(ctx, time.Now())
			cancel()
			if err != nil && !failing && !errors.Is(err, cache.ErrAway) && s.closing.Err() == nil {
				s.log.Warn("cannot drain the repair queue", "error", err)
			}
			if failing = err != nil; !more {
				next = time.Now().Add(drainEvery)
			}
		}
	}
}

// Invalidate drops cache entries by the names that the repair queue has for them.
func (s *Store) Invalidate(names []string) error {
	if s.cache.Solo() {
		return cache.ErrSolo
	}
	return s.cache.Repair(names)
}
