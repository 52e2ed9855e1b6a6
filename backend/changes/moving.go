package changes

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/throughline/throughline/backend/database"
)

// Moving returns a Feed that moves with the primary of db. open makes one that
// connects by itself to a URL.
func Moving(db database.Failover, open func(url string) Feed) Feed {
	return &movingFeed{db: db, open: open}
}

type movingFeed struct {
	db      database.Failover
	open    func(url string) Feed
	primary database.Primary
	feed    atomic.Pointer[Feed]
}

func (f *movingFeed) Follow(ctx context.Context, deliver func([]Event) error) error {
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
		if prover, ok := (*feed).(Prover); ok {
			return prover.Prove(ctx)
		}
	}
	return nil, ErrNotFollowing
}

func (f *movingFeed) Lag(ctx context.Context) (time.Duration, error) {
	if feed := f.feed.Load(); feed != nil {
		return LagOf(ctx, *feed)
	}
	return 0, ErrNoLag
}
