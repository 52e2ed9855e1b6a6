package cache

import (
	"sync/atomic"
	"time"

	"github.com/throughline/throughline/backend/cache/shared"
	"github.com/throughline/throughline/backend/clock"
)

// leases renews the local leases while copies are being served.
type leases struct {
	shared.LocalLeases
	clock    clock.Clock
	renewing []atomic.Bool // by shard
}

func (l *leases) shardOf(t *Table, name []byte) int {
	if len(l.renewing) == 1 {
		return 0
	}
	return l.ShardOf(&t.shared, shared.Hash(name))
}

// renewAhead is called for a hit, with what was left of its lease.
func (l *leases) renewAhead(shard int, left time.Duration) {
	if left < shared.LocalLease/2 && !l.renewing[shard].Load() {
		l.renewInBackground(shard)
	}
}

func (l *leases) renewInBackground(shard int) {
	if renewing := &l.renewing[shard]; renewing.CompareAndSwap(false, true) {
		l.clock.Go(func() {
			defer renewing.Store(false)
			l.RenewLease(nil, shard)
		})
	}
}

// CatchUp returns once the notices sent so far have been handled, unless Redis is away.
func (c *Cache) CatchUp() {
	c.clock.Parallel(c.shared.Shards(), func(shard int) { c.shared.RenewLease(nil, shard) })
}
