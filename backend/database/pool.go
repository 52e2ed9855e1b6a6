package database

import (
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

// PoolOf adds up pools.
func PoolOf(pools ...*sqlx.DB) (p Pool) {
	for _, pool := range pools {
		s := pool.Stats()
		p = Pool{p.InUse + s.InUse, p.Idle + s.Idle, p.Limit + s.MaxOpenConnections, p.Waited + s.WaitDuration}
	}
	return p
}
