// Package cache keeps named entries in two tiers, in this process and in Redis,
// and never serves one that a finished write has outdated. It owns fences,
// leases, notices and generations, and knows neither SQL nor clients.
//
// A writer fences an entry before it commits and invalidates it afterwards
// (fence.go). A reader may store what it loaded only under a fill lease that a
// fence would have removed (read.go). A local copy is served only while this
// process is known to have seen every notice (notices.go), and writers wait
// that long. The epoch record keeps that true across failovers and partitions
// (record.go). Changes that pass the proxies are seen within a bound
// (staleness.go). docs/consistency.md has the argument.
package cache

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/throughline/throughline/backend/batch"
)

const (
	// localLease is how long a proxy may serve local copies after it last made
	// sure that it had every notice. All proxies must agree on it.
	localLease = 4 * time.Millisecond
	// leaseWait outlasts any local lease, even on a clock that runs slow.
	leaseWait = localLease + localLease/8

	// holderMemory is how long a proxy counts as holding a lease. It is far longer
	// than one, so that a small step of Redis's clock hides no holder.
	holderMemory = 100 * time.Millisecond

	fenceLife = 10 * time.Second
	fillLife  = 5 * time.Second
	// fillWait is how long a reader waits for another proxy's fill.
	fillWait = 50 * time.Millisecond

	// maxBatch bounds the entries in one call to Redis or to a Source.
	maxBatch = 1000
)

// ErrAway is wrapped by errors that come from not reaching Redis.
var ErrAway = errors.New("Redis is unavailable") //nolint:staticcheck // a proper noun

// Options configure a Cache.
type Options struct {
	Redis      string // a URL, or empty for a single node
	Database   string // what the database says of itself
	LocalBytes int64
	Record     Record   // nil stands for one that is never installed
	Queued     []string // the tables whose entries may be pinned
	// DatabaseAway probes the database, and reports whether it is out of reach.
	DatabaseAway func(ctx context.Context, was bool) bool
	Log          *slog.Logger
}

// A Cache is safe for concurrent use.
type Cache struct {
	local    *local
	shared   shared
	tables   sync.Map  // by name
	watchers *watchers // apart, so that a Watcher keeps no closed Cache in memory
	later    later
	outage   outage
	useCount atomic.Int64

	closing context.Context
	stop    context.CancelFunc

	evictions                  batch.Queue[*eviction]
	redisHits, misses, reloads atomic.Uint64
}

// shared is the state that all proxies have in common: Redis, or this process's
// memory when it is the only one.
type shared interface {
	// leasedUntil returns the end of a shard's local lease for t, or for any table if t is nil.
	leasedUntil(t *Table, place int) instant
	// renew extends it, if it can, and renewSoon does so in the background.
	renew(t *Table, place int)
	renewSoon(place int)
	// catchUp returns once every notice sent before the call has been handled, or
	// that has proved impossible.
	catchUp()

	// fetch sets the entries that have a stored value.
	fetch(entries []*Entry)
	// lease sets each entry's state, taking the fill lease of those that are empty.
	lease(t *Table, entries []*Entry)
	// codec is the zero one if nothing of t can be stored on the shard.
	codec(t *Table, place int) codec
	// claim returns the stored entries that this proxy is to reload.
	claim(entries []*Entry) []*Entry
	// fill stores leased or claimed entries, and gives up the leases of failed ones.
	fill(entries []*Entry)

	// fence returns when no other proxy serves a local copy.
	fence(f *Fence) error
	extend(f *Fence)
	// invalidate, with owe, makes up for a failure before anything is cached again.
	invalidate(f *Fence, owe bool) (intact bool, err error)
	invalidateAll() error
	enlist(name string, life time.Duration) error
	vouch(tables []string, asOf instant) error

	// reachable waits out a reconnection that may only be a hiccup.
	reachable() bool
	status() Status
	close()
}

// Open returns a Cache. Redis need not be up.
func Open(o Options) (*Cache, error) {
	c := &Cache{local: newLocal(o.LocalBytes)}
	c.shared = newSolo(c)
	c.closing, c.stop = context.WithCancel(context.Background())
	c.outage = outage{ctx: c.closing, away: o.DatabaseAway}
	c.watchers = &watchers{byName: map[string]map[*Watcher]struct{}{}}
	c.evictions = batch.Queue[*eviction]{Run: c.evict, MaxSize: maxBatch, Patience: time.Millisecond, Lanes: 4}
	if o.Redis != "" {
		t, err := openTier(o, c)
		if err != nil {
			c.stop()
			return nil, err
		}
		c.shared = t
	}
	return c, nil
}

// Close disconnects from Redis.
func (c *Cache) Close() {
	c.stop()
	c.sendLater()
	c.shared.close()
}

// Reachable reports whether a write can expect to be fenced.
func (c *Cache) Reachable() bool { return c.shared.reachable() }

// A Status says how Redis is doing, on its worst shard.
type Status string

// The statuses.
const (
	None   Status = "none" // on a single node
	Up     Status = "up"
	Paused Status = "paused" // by the epoch record
	Down   Status = "down"
)

// Away reports whether Redis is out of reach at this moment.
func (c *Cache) Away() bool { return c.shared.status() == Down }

// Deaf reports whether writes may go without a notice that reaches this proxy.
func (c *Cache) Deaf() bool {
	status := c.shared.status()
	return status == Down || status == Paused
}

// A Table is a set of entries that can be dropped in one step, by fencing or
// evicting the table's own name.
type Table struct {
	TableOptions
	name  string
	shape string
	// generation is what local copies must match. Redis has one of its own.
	generation   atomic.Uint64
	vouchedUntil atomic.Int64 // an instant
}

// TableOptions say how a table's entries are kept.
type TableOptions struct {
	// Layout stands for whatever decides how its values are read. Proxies share
	// stored values only where it is the same.
	Layout string
	// MaxStaleness is how long a copy is served after it was last known to be right.
	MaxStaleness time.Duration
	OnlyProxies  bool // nothing else writes it, so its copies are always right

	StaleFor time.Duration // how long an entry is served past its life
	Strong   bool          // it is served only under a lease on the epoch record
	Eventual bool          // its writers use InvalidateSoon
	Queued   bool          // its entries may be pinned
	// Dependents are the enlisted entries that this proxy's own writes outdate.
	Dependents []string
	// Unpin returns the value that a pin stands for, unless the database must add to it.
	Unpin func(pin string) (value string, whole bool)
}

// Table declares a table.
func (c *Cache) Table(name string, o TableOptions) *Table {
	t := &Table{TableOptions: o, name: name, shape: digest(valueFormat + o.Layout)}
	if o.OnlyProxies {
		t.vouchedUntil.Store(int64(forever))
	}
	c.tables.Store(name, t)
	return t
}

// Prefix is how the names of a table's entries must begin.
func Prefix(table string) string { return table + "\x00" }

// drop handles a notice: it removes the local copies of entries and tables, and
// keeps reads under way from installing what they fetched before.
func (c *Cache) drop(names []string) {
	for _, name := range names {
		if strings.Contains(name, "\x00") {
			c.local.drop(name)
		} else if t, ok := c.tables.Load(name); ok {
			t.(*Table).generation.Add(1)
			c.local.tableNotices.Add(1) // second, as Stamp reads it first
		}
	}
	c.watchers.notify(names)
}

func (c *Cache) dropAll() {
	for name := range c.tables.Range {
		c.drop([]string{name.(string)})
	}
}

// Stats are counts since the start.
type Stats struct {
	LocalHits, RedisHits, Misses uint64
	Reloads                      uint64 // entries that were loaded again with no reader waiting
	LocalBytes                   int64
	Redis                        Status
}

// Stats returns the current counts.
func (c *Cache) Stats() Stats {
	hits, bytes := c.local.stats()
	return Stats{
		LocalHits: hits, RedisHits: c.redisHits.Load(), Misses: c.misses.Load(), Reloads: c.reloads.Load(),
		LocalBytes: bytes, Redis: c.shared.status(),
	}
}

// An instant is a reading of the monotonic clock.
type instant = time.Duration

var started = time.Now()

func now() instant { return time.Since(started) }

const tokenLen = 16

func newToken() string { return rand.Text()[:tokenLen] }
