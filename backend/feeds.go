package backend

import (
	"time"

	"github.com/throughline/throughline/backend/cache"
	"github.com/throughline/throughline/backend/cache/shared"
	"github.com/throughline/throughline/backend/changes"
	"github.com/throughline/throughline/backend/clock"
	"github.com/throughline/throughline/backend/database"
)

const (
	// feedPatience is how long after the start a preload waits for the feed.
	feedPatience = 5 * time.Second
	// failoverRetry is the pause between tries to empty the cache for a new primary.
	failoverRetry = 100 * time.Millisecond
)

// Follow keeps the cache in step with a feed until the Store closes. It must
// come before the Store is shared.
func (s *Store) Follow(feed changes.Feed) {
	metered := s.health.Meter(feed)
	s.background.Go(func() { changes.Follow(s.closing, s.options.Clock, metered, s.follower.Deliver, s.options.Log) })
	if prover, ok := feed.(changes.Prover); ok {
		s.feedDue = time.Now().Add(feedPatience)
		s.background.Go(func() { s.follower.KeepVouching(s.closing, prover) })
	}
}

// followFailovers invalidates the whole cache for each new primary, which may
// lack commits that were cached from the old one.
func (s *Store) followFailovers(db database.Failover) {
	for s.closing.Err() == nil {
		primary := db.Primary()
		pause := clock.Forever
		if primary.Successor && s.cache.Invalidate([]string{shared.Everything}, cache.Published) != nil {
			pause = failoverRetry
		}
		s.options.Clock.Wait(s.closing, primary.Term.Done(), pause)
	}
}
