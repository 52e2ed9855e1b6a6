package backend

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/throughline/throughline/backend/behind"
	"github.com/throughline/throughline/backend/cache"
	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/schema"
)

const (
	// flushDelay lets writes to one row add up before they are sent.
	flushDelay = 100 * time.Millisecond
	// flushPoll is how soon the writes that a dead proxy queued are taken over.
	flushPoll = time.Second
	// flushTimeout bounds one transaction, which is then halved.
	flushTimeout = 30 * time.Second
	// drainLimit is how long Close waits for the queue.
	drainLimit = 10 * time.Second
)

// A flusher moves queued writes into the database. Every proxy has one, and
// they need no leader: each reads the queue from its start, and a transaction
// locks one row of behind.Applied, skips what that table says is done, and
// records what it adds.
//
// It goes by the catalog and not by the mappings, since a write may have been
// queued under another file.
type flusher struct {
	store   *Store
	woken   chan struct{}
	turn    chan struct{} // held for a round, and guards tables and indexes
	unsafe  atomic.Pointer[error]
	tables  map[string]*schema.Table
	indexes map[*schema.Index]*index
}

func newFlusher(s *Store) *flusher {
	return &flusher{
		store: s, woken: make(chan struct{}, 1), turn: make(chan struct{}, 1),
		tables: map[string]*schema.Table{}, indexes: map[*schema.Index]*index{},
	}
}

func (f *flusher) wake() {
	select {
	case f.woken <- struct{}{}:
	default:
	}
}

// refusal says why Redis must not be given writes at present.
func (f *flusher) refusal() error {
	if err := f.unsafe.Load(); err != nil {
		return *err
	}
	return nil
}

// check keeps refusal up to date.
func (f *flusher) check() {
	if err := f.store.queue.Check(); !errors.Is(err, cache.ErrAway) {
		f.unsafe.Store(&err)
	}
}

func (s *Store) startFlushing() error {
	if s.queue == nil || s.passive {
		return nil
	}
	if s.writesBehind {
		s.flusher.check()
	}
	if err := s.flusher.refusal(); err != nil {
		s.syncBy(time.Now().Add(drainLimit)) // what is queued already is not safe there either
		s.stop()
		s.background.Wait()
		return err
	}
	s.background.Go(func() { s.flusher.run(s.writesBehind) })
	return nil
}

// run flushes until the Store closes. Without write: behind in its own file it
// only finishes what it finds at the start.
func (f *flusher) run(inUse bool) {
	s, poll := f.store, time.NewTicker(flushPoll)
	defer poll.Stop()
	for reported := ""; ; {
		empty, err := f.round(s.closing)
		if err == nil {
			reported = ""
		} else if s.closing.Err() == nil && !errors.Is(err, cache.ErrAway) && err.Error() != reported {
			reported = err.Error()
			s.log.Warn("cannot flush queued writes; they stay in Redis", "error", err)
		}
		if err == nil && !empty {
			continue
		} else if err == nil && !inUse {
			return
		}
		select {
		case <-s.closing.Done():
			return
		case <-f.woken:
			s.sleep(flushDelay)
		case <-poll.C:
			if inUse {
				f.check()
			}
		}
	}
}

// Sync returns once the writes queued so far, through any proxy, are in the
// database or among the dead letters.
func (s *Store) Sync() error {
	ctx, cancel := context.WithTimeout(s.closing, s.timeout)
	defer cancel()
	return classify(s.sync(ctx))
}

func (s *Store) sync(ctx context.Context) error {
	if s.queue == nil {
		return nil
	}
	for last := ""; ; {
		var err error
		if last, err = s.queue.Last(last); err != nil || last == "" {
			return err
		}
		if _, err := s.flusher.round(ctx); err != nil && !errors.Is(classify(err), ErrUnknown) && !errors.Is(err, database.ErrConflict) {
			return err
		}
	}
}

// round flushes the front of the queue, and reports whether that was all of it.
func (f *flusher) round(ctx context.Context) (empty bool, err error) {
	select {
	case f.turn <- struct{}{}:
		defer func() { <-f.turn }()
	case <-ctx.Done():
		return false, ctx.Err()
	}
	view, err := f.store.queue.Read("", nil)
	if err != nil || len(view.Batches) == 0 {
		return true, err
	}
	records, err := recordsOf(view.Batches)
	if err != nil {
		return false, err
	}
	err = f.flush(ctx, records)
	if f.store.cache.Await(err, time.Now().Add(cache.CoverLimit)) { // a full Redis takes no fence, and only a flush makes room
		err = f.flush(ctx, records)
	}
	if err != nil {
		return false, err
	}

	rows := map[string]behind.Change{}
	for _, r := range records {
		for _, c := range r.Changes {
			rows[rowName(c.Table, c.PrimaryKey())] = c
		}
	}
	names := keysOf(rows)
	pinned, err := f.store.queue.Settle(view.Batches, names)
	if err != nil {
		return false, err
	}
	f.reload(rows)
	return view.ToEnd, f.rebase(ctx, pinned, rows)
}

func recordsOf(batches []cache.Batch) (records []behind.Record, err error) {
	for _, b := range batches {
		decoded, err := behind.Decode(b.Data)
		if err != nil {
			return nil, err
		}
		records = append(records, decoded...)
	}
	return records, nil
}

// reload caches flushed rows again, so that they stay writable if the database goes away.
func (f *flusher) reload(rows map[string]behind.Change) {
	s := f.store
	var entries []*cache.Entry
	for _, c := range rows {
		if t := s.byID[c.Table]; t != nil && t.Write == schema.Behind {
			e := s.indexes[t.Primary].rowEntry(c.PrimaryKey())
			e.Shared, entries = true, append(entries, e)
		}
	}
	s.cache.Read(entries, s.deadline())
}
