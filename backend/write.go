package backend

import (
	"context"
	"errors"
	"runtime/debug"
	"slices"
	"time"

	"github.com/throughline/throughline/backend/batch"
	"github.com/throughline/throughline/backend/cache"
	"github.com/throughline/throughline/backend/database"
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
	synced bool // the writes queued before it are in the database
}

// A job is a run of one caller's writes.
type job struct {
	writes []*Write
	err    error // why the transaction failed, whoever's fault it was
	shared int   // how many jobs were in it
}

// Write applies writes in order and sets each one's Err. They share commits with
// each other and with other callers', but each fails alone.
func (s *Store) Write(writes []*Write) {
	for deadline := s.deadline(); len(writes) > 0; {
		queue, behind := &s.commits, isBehind(writes[0])
		if behind {
			queue = &s.enqueues
		}
		n := slices.IndexFunc(writes, func(w *Write) bool { return isBehind(w) != behind })
		if n < 0 {
			n = len(writes)
		}
		s.write(queue, writes[:n], deadline)
		writes = writes[n:]
	}
}

func (s *Store) write(queue *batch.Queue[*job], writes []*Write, deadline time.Time) {
	j := &job{}
	terms := batch.Terms{Deadline: deadline}
	for _, w := range writes {
		if anyNeedsFence(w.Keys) && !s.cache.Reachable() {
			w.Err = classify(errUnfenced(cache.ErrAway))
			continue
		}
		j.writes = append(j.writes, w)
		for _, key := range w.Keys {
			if !isCollection(key) {
				terms.Names = append(terms.Names, s.indexes[key.Mapping.Index].name(schema.Row(key.ID)))
			}
		}
	}
	if j.writes == nil {
		return
	}
	terms.Size = len(terms.Names)

	// A failed transaction has written nothing, so halve it until the culprit is alone.
	for conflicts := 0; ; {
		if err := queue.Do(j, terms); err != nil {
			j.err = err
			break
		}
		_, unknown := errors.AsType[*database.UnknownError](j.err)
		_, premature := errors.AsType[*cache.Premature](j.err)
		switch {
		case j.err == nil:
			return
		case unknown, errors.Is(j.err, cache.ErrUnsure):
		case premature && s.cache.Await(j.err, deadline): // only now, as no row is locked
			continue
		case premature:
		case errors.Is(j.err, database.ErrUnavailable) && queue == &s.commits: // a queued write needs it only for a cold row
		case j.shared > 1:
			terms.Company = j.shared / 2
			continue
		case len(j.writes) > 1:
			half := len(j.writes) / 2
			s.write(queue, j.writes[:half], deadline)
			s.write(queue, j.writes[half:], deadline)
			return
		case errors.Is(j.err, database.ErrConflict) && conflicts < maxConflicts:
			conflicts++
			continue
		case errors.Is(j.err, database.ErrConflict) && hasRowSecurity(j.writes[0]):
			if taken, ok := errors.AsType[*database.RejectedError](j.err); ok {
				j.err = taken // by a row that this role cannot see, so trying again is of no use
			}
		case errors.Is(j.err, errDirect), errors.Is(j.err, cache.ErrPinned):
			if j.err = cache.ErrPinned; s.syncBy(deadline) {
				queue, j.writes[0].synced = &s.commits, true
				continue
			}
		}
		break
	}
	for _, w := range j.writes {
		w.Err = classify(j.err)
	}
}

func hasRowSecurity(w *Write) bool {
	return slices.ContainsFunc(w.Keys, func(key schema.Key) bool { return key.Mapping.Table.Viewer != "" })
}

func (s *Store) syncBy(deadline time.Time) bool {
	ctx, cancel := context.WithDeadline(s.closing, deadline)
	defer cancel()
	return s.sync(ctx) == nil
}

// grouped returns a queue's Run, which makes one transaction of its jobs.
func grouped(transact func(context.Context, []*Write) error) func(context.Context, []*job) {
	return func(ctx context.Context, jobs []*job) {
		var writes []*Write
		for _, j := range jobs {
			writes = append(writes, j.writes...)
		}
		err := transact(ctx, writes)
		for _, j := range jobs {
			j.err, j.shared = err, len(jobs)
		}
	}
}

func (s *Store) lockWait(writes []*Write) time.Duration {
	if len(writes) > 1 {
		return groupLockWait
	}
	return s.timeout
}

// transact runs writes as one SQL transaction.
func (s *Store) transact(ctx context.Context, writes []*Write) error {
	sql, err := s.db.Begin(ctx, s.lockWait(writes))
	if err != nil {
		return err
	}
	defer sql.Rollback()
	tx := newTx(ctx, s, sql)
	if err := tx.run(writes); err != nil || len(tx.outdated) == 0 {
		return err
	}
	if err := s.commit(tx, writes); err != nil {
		return err
	}
	if len(tx.reread) > 0 {
		s.cache.Read(valuesOf(tx.reread), s.deadline())
	}
	return nil
}

// run applies the writes and sets each one's Err. Its own error undoes them all.
func (tx *Tx) run(writes []*Write) error {
	var keys []schema.Key
	blind := true
	for _, w := range writes {
		keys, blind = append(keys, w.Keys...), blind && canAssume(w)
	}
	if blind {
		tx.assume(keys)
	} else if err := tx.lock(slices.DeleteFunc(keys, isCollection)); err != nil {
		return err
	}
	for _, w := range writes {
		tx.touched, tx.now = false, time.Now()
		w.Err = tx.store.apply(w, tx)
		w.strong, tx.strong = tx.strong || anyNeedsFence(w.Keys), false
		if tx.err != nil {
			return tx.err
		}
		// The fence finds pins, but not those that a cascade reaches or a flush has just removed.
		if tx.pins == nil && !w.synced && (tx.reachesQueue || slices.ContainsFunc(w.Keys, writesBehind)) {
			return cache.ErrPinned
		}
		if tx.reachesQueue = false; w.Err != nil && tx.touched {
			return w.Err
		}
		if tx.pins != nil {
			tx.pins.open = false
		}
	}
	return tx.Flush()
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
