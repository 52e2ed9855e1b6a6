package backend

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/throughline/throughline/backend/changes"
	"github.com/throughline/throughline/backend/database"
)

const invalidateRetry = 100 * time.Millisecond

// followFailovers invalidates the whole cache for each new primary, which may
// lack commits that were cached from the old one.
func (s *Store) followFailovers() {
	db, ok := s.db.(database.Failover)
	if !ok || s.passive {
		return
	}
	s.background.Go(func() {
		for {
			primary := db.Primary()
			var retry <-chan time.Time
			if primary.Successor && s.cache.InvalidateAll() != nil {
				retry = time.After(invalidateRetry)
			}
			select {
			case <-s.closing.Done():
				return
			case <-primary.Term.Done():
			case <-retry:
			}
		}
	})
}

// FollowPrimary is Follow for a feed that connects by itself to the URL that open
// is given. The feed moves with the primary of db.
func (s *Store) FollowPrimary(db database.Failover, open func(url string) changes.Feed) {
	s.Follow(&movingFeed{db: db, open: open})
}

type movingFeed struct {
	db      database.Failover
	open    func(url string) changes.Feed
	primary database.Primary
	feed    atomic.Pointer[changes.Feed]
}

func (f *movingFeed) Follow(ctx context.Context, deliver func([]changes.Event) error) error {
	if primary := f.db.Primary(); primary != f.primary {
		f.primary = primary
		f.feed.Store(new(f.open(primary.URL)))
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(f.primary.Term, cancel)()
	return (*f.feed.Load()).Follow(ctx, deliver)
}

func (f *movingFeed) Prove(ctx context.Context) ([]string, error) {
	if feed := f.feed.Load(); feed != nil {
		if prover, ok := (*feed).(changes.Prover); ok {
			return prover.Prove(ctx)
		}
	}
	return nil, changes.ErrNotFollowing
}

func (f *movingFeed) Lag(ctx context.Context) (time.Duration, error) {
	if feed := f.feed.Load(); feed != nil {
		return changes.LagOf(ctx, *feed)
	}
	return 0, changes.ErrNoLag
}
