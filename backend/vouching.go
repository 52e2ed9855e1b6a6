package backend

import (
	"context"
	"time"

	"github.com/throughline/throughline/backend/cache"
	"github.com/throughline/throughline/backend/changes"
	"github.com/throughline/throughline/schema"
)

// proofLimit bounds the wait for one proof. One that takes so long is of no use.
const proofLimit = 30 * time.Second

// keepVouching passes a feed's proofs on to all proxies, until the Store closes.
// Failures need no handling: without proofs, copies are held to their bound.
func (s *Store) keepVouching(feed changes.Prover) {
	for began := time.Now(); s.sleep(changes.ProveEvery - time.Since(began)); {
		began = time.Now()
		asOf := cache.Now()
		ctx, cancel := context.WithTimeout(s.closing, proofLimit)
		tables, err := feed.Prove(ctx)
		cancel()
		if err == nil && len(tables) > 0 {
			_ = s.cache.Vouch(tables, asOf)
		}
	}
}

// feedPatience is how long after the start a preload waits for the feed.
const feedPatience = 5 * time.Second

// awaitFeed gives a new follower time to invalidate what it may have missed, which
// would take preloaded rows along.
func (s *Store) awaitFeed(t *schema.Table) {
	rows := s.indexes[t.Primary].rows
	for !rows.Vouched() && time.Now().Before(s.feedDue) {
		time.Sleep(50 * time.Millisecond)
	}
}

// A Voucher is what lets copies outlive their bound.
type Voucher string

// The vouchers.
const (
	Nothing    Voucher = "nothing"
	Feed       Voucher = "feed"
	ChangesOff Voucher = "changes: off"
)

// Staleness says how changes that pass the proxies are seen at present.
type Staleness struct {
	Bound   time.Duration
	Voucher Voucher
}

func stalenessOf(source *cache.Source) Staleness {
	switch {
	case source.OnlyProxies():
		return Staleness{source.Bound(), ChangesOff}
	case source.Vouched():
		return Staleness{source.Bound(), Feed}
	}
	return Staleness{source.Bound(), Nothing}
}

// TableStaleness is the Staleness of one table's rows.
type TableStaleness struct {
	Table string
	Staleness
}

// Staleness lists the tables.
func (s *Store) Staleness() []TableStaleness {
	all := make([]TableStaleness, len(s.tables))
	for i, t := range s.tables {
		all[i] = TableStaleness{t.ID(), stalenessOf(s.indexes[t.Primary].rows)}
	}
	return all
}
