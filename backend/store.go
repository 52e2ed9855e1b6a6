// Package backend reads and writes rows through the cache and the database. It
// owns what a key means for a row: which cache entries it has, how writes
// share a commit, and what each write must fence. It knows nothing of RESP.
package backend

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/semaphore"

	"github.com/throughline/throughline/backend/batch"
	"github.com/throughline/throughline/backend/cache"
	"github.com/throughline/throughline/backend/cache/redis/link"
	"github.com/throughline/throughline/backend/catalog"
	"github.com/throughline/throughline/backend/clock"
	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/backend/epochrow"
	"github.com/throughline/throughline/backend/repair"
	"github.com/throughline/throughline/schema"
)

// Options configure a Store.
type Options struct {
	Redis       string // a URL, or empty for a single node
	LocalCache  int64  // in bytes
	Timeout     time.Duration
	Log         *slog.Logger
	Repairs     *repair.Tables // nil if they are not installed
	Passive     bool           // leave sweeping and flushing to the proxies
	WriteBehind schema.WriteBehind
	Catalog     *catalog.Catalog // to share with feeds; a new one, if nil

	// For the simulator.
	Deployment link.Deployment // in place of Redis
	Clock      clock.Clock
}

const defaultTimeout = 5 * time.Second

// A Store is the cache and the database as one. It is safe for concurrent use.
type Store struct {
	db                    database.DB
	cache                 *cache.Cache
	repairs               *repair.Tables
	tables                []*schema.Table
	indexes               map[*schema.Index]*index
	byID                  map[string]*schema.Table
	groups                map[string][]*group // by their table's ID
	relatives             map[string][]string // by table, the mapped ones that show some of its rows
	collections           map[*schema.Collection]*collection
	timeout               time.Duration
	passive, writesBehind bool
	log                   *slog.Logger

	commits    batch.Queue[*job]
	enqueues   batch.Queue[*job]   // for write-behind
	queue      *cache.Queue        // nil on a single node
	writers    chan writer         // that are not in use
	selects    *semaphore.Weighted // the running queries of collections
	guessPause atomic.Int64
	flusher    *flusher
	cursors    *lru.Cache[uint64, place]
	timetable  timetable
	examiner   examiner
	feedDue    time.Time // by when a feed should vouch
	unknown    sync.Map  // the *unknownCommits that are not over

	closing    context.Context
	stop       context.CancelFunc
	background sync.WaitGroup

	queried, written, committed atomic.Uint64
}

// Open returns a Store for the tables of s. Redis need not be up.
func Open(db database.DB, s *schema.Schema, o Options) (*Store, error) {
	log := cmp.Or(o.Log, slog.Default())
	var queued []string
	for _, t := range s.Tables {
		if t.Write == schema.Behind {
			queued = append(queued, t.ID())
		}
	}
	c, err := cache.Open(cache.Options{
		Redis: o.Redis, Database: db.ID(), LocalBytes: o.LocalCache, Record: &epochrow.Record{DB: db}, Queued: queued, Log: log,
		DatabaseAway: func(ctx context.Context, was bool) bool { return database.Away(ctx, db, was) },
	})
	if err != nil {
		return nil, err
	}
	store := &Store{
		db: db, cache: c, tables: s.Tables, indexes: map[*schema.Index]*index{}, byID: map[string]*schema.Table{},
		groups: map[string][]*group{}, collections: map[*schema.Collection]*collection{}, selects: semaphore.NewWeighted(maxSelects),
		timeout: cmp.Or(o.Timeout, defaultTimeout), log: log, repairs: o.Repairs, passive: o.Passive, writesBehind: s.WritesBehind(),
	}
	store.commits = batch.Queue[*job]{Run: grouped(store.transact), MaxSize: maxGroup, Patience: 3 * time.Millisecond, Lanes: 8}
	store.enqueues = batch.Queue[*job]{Run: grouped(store.enqueue), MaxSize: maxGroup, Patience: 3 * time.Millisecond, Lanes: 4}
	store.queue = c.Queue(cmp.Or(o.WriteBehind, schema.DefaultWriteBehind))
	store.writers, store.flusher = make(chan writer, store.enqueues.Lanes), newFlusher(store)
	store.cursors, _ = lru.New[uint64, place](maxCursors) // the only error is for a size below 1
	store.timetable.due, store.timetable.timers = map[int64]map[string]bool{}, map[int64]*time.Timer{}
	store.closing, store.stop = context.WithCancel(context.Background())
	for _, t := range slices.Concat(s.Tables, s.Unfollowed) {
		store.addTable(t)
	}
	for _, m := range s.Mappings {
		if m.Collection != nil {
			store.addCollection(m)
		}
	}
	store.relatives = relativesIn(s.Mappings)
	if !o.Passive {
		c.OpenRosters(keysOf(store.byID))
	}
	if err := store.startFlushing(); err != nil {
		c.Close()
		return nil, err
	}
	for _, t := range s.Tables {
		if t.Expiry != nil && !o.Passive {
			store.background.Go(func() { store.keepSwept(t) })
		}
	}
	store.followFailovers()
	if o.Repairs != nil && !c.Solo() {
		store.background.Go(store.keepDrained)
	}
	return store, nil
}

// Close must follow the last call. It flushes queued writes and leaves the database open.
func (s *Store) Close() {
	if !s.passive && s.writesBehind && !s.syncBy(time.Now().Add(drainLimit)) {
		s.log.Warn("stopping with queued writes; they stay in Redis for the next proxy")
	}
	s.stop()
	s.background.Wait()
	s.cache.Close()
}

func (s *Store) deadline() time.Time { return time.Now().Add(s.timeout) }

func keysOf[V any](m map[string]V) []string { return slices.Collect(maps.Keys(m)) }

func valuesOf[V any](m map[string]V) []V { return slices.Collect(maps.Values(m)) }

// Evict drops the cached copies of the keys' rows and collections, on every proxy.
func (s *Store) Evict(keys []schema.Key) error {
	names := map[string]bool{}
	for _, key := range keys {
		if isCollection(key) && key.Err == nil {
			for _, name := range s.collections[key.Mapping.Collection].evictable(schema.Row(key.ID)) {
				names[name] = true
			}
		}
	}
	for _, r := range s.resolve(slices.DeleteFunc(slices.Clone(keys), isCollection), nil, s.deadline()) {
		if r.alias != nil {
			if r.alias.Err != nil {
				return classify(r.alias.Err)
			}
			names[r.alias.Name] = true
		}
		if r.primary != "" {
			names[r.index.rowName(r.primary)] = true
		}
	}
	if err := s.cache.Evict(keysOf(names)); err != nil && (anyNeedsFence(keys) || !s.covered(err)) {
		return classify(err)
	}
	return nil
}

// Flush drops every cached row of the named table, or of all tables for "".
func (s *Store) Flush(table string) error {
	names := keysOf(s.byID)
	if table != "" {
		t, err := s.tableNamed(table)
		if err != nil {
			return err
		}
		names = []string{t.ID()}
	}
	return classify(s.cache.Evict(names))
}

func (s *Store) tableNamed(name string) (*schema.Table, error) {
	if t := s.byID[name]; t != nil {
		return t, nil
	}
	var found []*schema.Table
	for _, t := range s.tables {
		if t.Name == name {
			found = append(found, t)
		}
	}
	switch len(found) {
	case 0:
		return nil, fmt.Errorf("no mapping uses a table called %q", name)
	case 1:
		return found[0], nil
	}
	return nil, fmt.Errorf("%q could be %s or %s; name one of them", name, found[0].ID(), found[1].ID())
}

// An Explanation says how a key would be read now.
type Explanation struct {
	SQL  string
	Tier string // local, redis or database
	Age  time.Duration
	Staleness
}

// Explain loads nothing.
func (s *Store) Explain(key schema.Key) Explanation {
	if isCollection(key) {
		return s.collections[key.Mapping.Collection].explain(key)
	}
	x := s.indexes[key.Mapping.Index]
	tier, age := cache.Database, time.Duration(0)
	if key.Err == nil && x.Table.Cache {
		e := x.entry(schema.Row(key.ID))
		tier, age = s.cache.Locate(e)
		if primary := alias(e.Value).primary(); !x.direct && primary != "" {
			tier, age = s.cache.Locate(x.rowEntry(primary))
		}
	}
	return Explanation{SQL: s.db.LoadSQL(x.Index), Tier: tier.String(), Age: age, Staleness: stalenessOf(x.rows)}
}

// Stats are counts since the start.
type Stats struct {
	cache.Stats
	Queries, Writes, Commits uint64
}

// Stats returns the current counts.
func (s *Store) Stats() Stats {
	return Stats{s.cache.Stats(), s.queried.Load(), s.written.Load(), s.committed.Load()}
}

// Any other error of the Store is a refusal: nothing was written, and trying
// again will not help.
var (
	// ErrTryAgain marks a failure of a dependency. Nothing was written.
	ErrTryAgain = errors.New("try again")
	// ErrUnknown marks a write that may or may not have happened.
	ErrUnknown = errors.New("unknown outcome")
)

// A markedError reads as its cause and is also its mark.
type markedError struct{ cause, mark error }

func (e markedError) Error() string   { return e.cause.Error() }
func (e markedError) Unwrap() []error { return []error{e.cause, e.mark} }

// classify marks the errors of the layers below.
func classify(err error) error {
	if err == nil || errors.Is(err, ErrUnknown) {
		return err
	}
	if _, ok := errors.AsType[*database.UnknownError](err); ok || errors.Is(err, cache.ErrUnsure) {
		return markedError{err, ErrUnknown}
	}
	if errors.Is(err, batch.ErrTimeout) || errors.Is(err, context.DeadlineExceeded) {
		return markedError{fmt.Errorf("%w (limits.command_timeout)", err), ErrTryAgain}
	}
	for _, passing := range []error{database.ErrUnavailable, database.ErrLocked, database.ErrConflict, cache.ErrAway, cache.ErrFull, cache.ErrPinned, cache.ErrStalled} {
		if errors.Is(err, passing) {
			return markedError{err, ErrTryAgain}
		}
	}
	return err
}
