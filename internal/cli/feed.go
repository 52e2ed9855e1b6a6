package cli

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/throughline/throughline/backend/changes"
	"github.com/throughline/throughline/backend/changes/pglog"
)

// A feed that fails its check is checked again after recheckEvery, or after
// recheckFactor times as long as the check took if that is more.
const (
	recheckEvery  = 2 * time.Second
	recheckFactor = 10
)

// A checkedFeed leaves its feed alone until that has passed its check. So a proxy
// can start before install has run, and a feed that would miss changes vouches for nothing.
type checkedFeed struct {
	feed   feed
	passed atomic.Bool

	problem error // of the last check
	due     time.Time
}

// ready returns why the feed cannot work, as last found. It is for one caller at a time.
func (f *checkedFeed) ready(ctx context.Context) error {
	if began := time.Now(); !f.passed.Load() && !began.Before(f.due) {
		f.problem = check(ctx, f.feed)
		f.due = time.Now().Add(max(recheckEvery, recheckFactor*time.Since(began)))
		f.passed.Store(f.problem == nil)
	}
	return f.problem
}

// Follow implements changes.Feed.
func (f *checkedFeed) Follow(ctx context.Context, deliver func([]changes.Event) error) error {
	if err := f.ready(ctx); err != nil {
		if pg, ok := f.feed.(*pglog.Feed); ok {
			err = errors.Join(err, pg.DropAbandonedSlot(ctx))
		}
		return err
	}
	return f.feed.Follow(ctx, deliver)
}

// Prove implements changes.Prover.
func (f *checkedFeed) Prove(ctx context.Context) ([]string, error) {
	if prover, ok := f.feed.(changes.Prover); ok {
		return prover.Prove(ctx)
	}
	return nil, changes.ErrNotFollowing
}

// Lag implements changes.Gauge.
func (f *checkedFeed) Lag(ctx context.Context) (time.Duration, error) {
	if !f.passed.Load() {
		return 0, changes.ErrNoLag
	}
	return changes.LagOf(ctx, f.feed)
}
