package database

import (
	"context"
	"errors"
	"time"

	"github.com/jmoiron/sqlx"
)

// A Pool tells how a DB's connections are used.
type Pool struct {
	InUse, Idle, Limit int
	Waited             time.Duration // for a free one, in all
}

// Pooled is a DB that keeps connections.
type Pooled interface{ Pool() Pool }

// Away probes db, and reports whether it is out of reach. Finding no free
// connection shows nothing new, so the answer then is what it was.
func Away(ctx context.Context, db DB, was bool) bool {
	_, err := db.Query(ctx, "SELECT 1")
	if pooled, ok := db.(Pooled); ok && ctx.Err() != nil {
		if pool := pooled.Pool(); pool.InUse >= pool.Limit-1 { // the probe's own may be back
			return was
		}
	}
	return errors.Is(err, ErrUnavailable) || errors.Is(err, context.DeadlineExceeded)
}

// PoolOf adds up pools.
func PoolOf(pools ...*sqlx.DB) (p Pool) {
	for _, pool := range pools {
		s := pool.Stats()
		p = Pool{p.InUse + s.InUse, p.Idle + s.Idle, p.Limit + s.MaxOpenConnections, p.Waited + s.WaitDuration}
	}
	return p
}
