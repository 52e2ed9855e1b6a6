package backend

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"time"

	"github.com/throughline/throughline/backend/cache"
	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/internal/batch"
	"github.com/throughline/throughline/schema"
)

const (
	// maxGroup bounds the keys of the writes that share a commit.
	maxGroup = 1000
	// maxWritten bounds the bytes of its values, which a short SETRANGE can make large.
	maxWritten = 256 << 20
	// groupLockWait is how long a group waits for one row before it is split.
	groupLockWait = 100 * time.Millisecond
	// maxConflicts bounds the runs of a write that keeps losing to others.
	maxConflicts = 16
	// commitTimeout ends well within the life that Fence.Aged vouches for.
	commitTimeout = 4 * time.Second
	// maxDoubt is how long a commit of unknown outcome keeps its rows fenced.
	maxDoubt = time.Hour
)

// A Write is an atomic change of rows.
type Write struct {
	Keys []schema.Key // every key that Apply uses
	// Apply runs on another goroutine while Store.Write blocks. It may run more
	// than once, and only the last run counts. An error undoes all that it did.
	Apply func(tx *Tx) error
	// Blind promises that Apply only Sets the value column of each key.
	Blind bool
	Err   error

	strong bool // it changes a table that must be fenced
}

// A job is a run of one caller's writes.
type job struct {
	writes []*Write
	err    error // why the transaction failed, whoever's fault it was
	shared int   // how many jobs were in it
}

// Write applies writes in order and sets each one's Err. They share commits with
// each other and with other callers', but each fails alone.
func (s *Store) Write(writes []*Write) { s.write(writes, s.deadline()) }

func (s *Store) write(writes []*Write, deadline time.Time) {
	j := &job{}
	terms := batch.Terms{Deadline: deadline}
	for _, w := range writes {
		if anyStrong(w.Keys) && !s.cache.Reachable() {
			w.Err = classify(errUnfenced(cache.ErrAway))
			continue
		}
		j.writes = append(j.writes, w)
		for _, key := range w.Keys {
			terms.Names = append(terms.Names, s.indexes[key.Mapping.Index].name(schema.Row(key.ID)))
		}
	}
	if j.writes == nil {
		return
	}
	terms.Size = len(terms.Names)

	// A failed transaction has written nothing, so halve it until the culprit is alone.
	for conflicts := 0; ; {
		if err := s.commits.Do(j, terms); err != nil {
			j.err = fmt.Errorf("%w: %w", database.ErrUnavailable, err)
		}
		_, unknown := errors.AsType[*database.UnknownError](j.err)
		switch {
		case j.err == nil:
			return
		case unknown || errors.Is(j.err, database.ErrUnavailable):
		case j.shared > 1:
			terms.Company = j.shared / 2
			continue
		case len(j.writes) > 1:
			half := len(j.writes) / 2
			s.write(j.writes[:half], deadline)
			s.write(j.writes[half:], deadline)
			return
		case errors.Is(j.err, database.ErrConflict) && conflicts < maxConflicts:
			conflicts++
			continue
		}
		for _, w := range j.writes {
			w.Err = classify(j.err)
		}
		return
	}
}

func (s *Store) commitGroup(ctx context.Context, jobs []*job) {
	var writes []*Write
	for _, j := range jobs {
		writes = append(writes, j.writes...)
	}
	err := s.transact(ctx, writes)
	for _, j := range jobs {
		j.err, j.shared = err, len(jobs)
	}
}

// transact runs writes as one transaction.
func (s *Store) transact(ctx context.Context, writes []*Write) error {
	lockWait := s.timeout
	if len(writes) > 1 {
		lockWait = groupLockWait
	}
	sql, err := s.db.Begin(ctx, lockWait)
	if err != nil {
		return err
	}
	defer sql.Rollback()

	tx := newTx(ctx, s, sql)
	var keys []schema.Key
	blind := true
	for _, w := range writes {
		keys, blind = append(keys, w.Keys...), blind && tx.canAssume(w)
	}
	if blind {
		tx.assume(keys)
	} else if err := tx.lock(keys); err != nil {
		return err
	}
	for _, w := range writes {
		tx.touched, tx.now = false, time.Now()
		w.Err = s.apply(w, tx)
		w.strong, tx.strong = tx.strong || anyStrong(w.Keys), false
		if tx.err != nil {
			return tx.err
		}
		if w.Err != nil && tx.touched {
			return w.Err
		}
	}
	if err := tx.Flush(); err != nil || len(tx.outdated) == 0 {
		return err
	}
	return s.commit(tx, writes)
}

func (s *Store) apply(w *Write, tx *Tx) (err error) {
	defer func() {
		if p := recover(); p != nil {
			s.log.Error("a write panicked", "panic", p, "stack", string(debug.Stack()))
			err = errors.New("internal error; see the proxy's log")
		}
	}()
	return w.Apply(tx)
}

// commit fences what tx has changed, commits it and invalidates. The fence comes
// after the statements, which alone reveal old and new unique keys.
func (s *Store) commit(tx *Tx, writes []*Write) error {
	fence, err := s.cache.Raise(keysOf(tx.outdated))
	if err != nil && slices.ContainsFunc(writes, func(w *Write) bool { return w.strong }) {
		err = errUnfenced(err)
	} else if err != nil {
		err = s.enqueue(tx)
	}
	if err == nil && fence.Aged() {
		err = fmt.Errorf("%w: the proxy stalled before the commit", database.ErrUnavailable)
	}
	if err != nil {
		tx.sql.Rollback()
		fence.Abandon()
		return err
	}

	ctx, cancel := context.WithTimeout(context.Background(), min(s.timeout, commitTimeout))
	defer cancel()
	err = tx.sql.Commit(ctx)
	if unknown, ok := errors.AsType[*database.UnknownError](err); ok {
		s.log.Warn("the outcome of a commit is unknown", "error", unknown.Cause)
		s.background.Go(func() { s.outwait(unknown, fence) })
		return err
	}
	if err != nil {
		fence.Abandon()
		return err
	}
	s.committed.Add(1)
	s.written.Add(uint64(len(writes)))

	if err := fence.Lift(); err != nil {
		for _, w := range writes {
			if w.Err == nil && w.strong {
				w.Err = markedError{fmt.Errorf("the write was committed, but cached copies may remain: %w", err), ErrUnknown}
			}
		}
	}
	return nil
}

// outwait keeps a fence up until its transaction can no longer commit.
func (s *Store) outwait(unknown *database.UnknownError, fence *cache.Fence) {
	ctx, cancel := context.WithTimeout(s.closing, maxDoubt)
	defer cancel()
	over := func() bool {
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		return unknown.Over(ctx)
	}
	for fence.Extend(); ctx.Err() == nil && !over(); fence.Extend() {
		s.sleep(250 * time.Millisecond)
	}
	if s.closing.Err() == nil { // otherwise the fence is left to expire
		_ = fence.Lift() // the cache makes up for a failure
	}
}

func anyStrong(keys []schema.Key) bool {
	return slices.ContainsFunc(keys, func(k schema.Key) bool { return k.Mapping.Table.Consistency == schema.Strong })
}

func errUnfenced(cause error) error {
	return fmt.Errorf("%w, and the write changes a table with consistency: strong", cause)
}
