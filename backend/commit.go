package backend

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/throughline/throughline/backend/cache"
	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/schema"
)

const (
	// commitTimeout ends well within the life that Fence.Check vouches for.
	commitTimeout = 4 * time.Second
	// maxDoubt is how long a commit of unknown outcome keeps its rows fenced.
	maxDoubt = time.Hour
)

// commit fences what tx has changed, commits it and invalidates. The fence comes
// after the statements, which alone reveal old and new unique keys.
func (s *Store) commit(tx *Tx, writes []*Write) error {
	var fenced, eventual []string
	for name := range tx.outdated {
		if t := s.byID[cache.TableOf(name)]; t != nil && skipsFence(t) {
			eventual = append(eventual, name)
		} else {
			fenced = append(fenced, name)
		}
	}
	fence, err := s.cache.Raise(fenced, tx.queued)
	err = s.beforeCommit(tx, writes, fence, eventual, err)
	// The time runs from before the check, so that a stall after it sends nothing.
	ctx, cancel := context.WithTimeout(context.Background(), min(s.timeout, commitTimeout))
	defer cancel()
	if err = cmp.Or(err, fence.Check()); err != nil {
		tx.sql.Rollback()
		fence.Abandon()
		return err
	}

	err = tx.sql.Commit(ctx)
	sent := sentCommit{fence, eventual, tx.outdated}
	if unknown, ok := errors.AsType[*database.UnknownError](err); ok {
		s.log.Warn("the outcome of a commit is unknown", "error", unknown.Cause)
		fence.Doubt()
		s.outwait(&unknownCommit{sent, unknown.Over, time.Now().Add(maxDoubt)})
		return err
	}
	if err != nil {
		fence.Abandon()
		return err
	}
	s.committed.Add(1)
	s.written.Add(uint64(len(writes)))
	s.lift(sent, writes)
	return nil
}

// A sentCommit is what must be invalidated once a commit has ended.
type sentCommit struct {
	fence    *cache.Fence
	eventual []string
	outdated map[string]bool
}

// covered reports whether no copy is served although invalidating it has failed
// with err. It turns the cache off if the epoch record allows that.
func (s *Store) covered(err error) bool {
	_, premature := errors.AsType[*cache.Premature](err)
	return !premature || s.cache.Await(err, time.Now().Add(cache.CoverLimit))
}

// lift fails the committed writes that may not be acknowledged while old copies remain.
func (s *Store) lift(sent sentCommit, writes []*Write) {
	s.cache.InvalidateSoon(sent.eventual)
	s.invalidateAgain(sent.outdated)
	err := sent.fence.Lift()
	if err == nil {
		return
	}
	allStrong := len(writes) > 0 && !slices.ContainsFunc(writes, func(w *Write) bool { return !w.strong })
	uncovered := allStrong || !s.covered(err)
	for _, w := range writes {
		if w.Err == nil && (w.strong || uncovered) {
			w.Err = markedError{fmt.Errorf("the write was committed, but cached copies may remain: %w", err), ErrUnknown}
		}
	}
}

// beforeCommit decides whether tx may commit, given how raising its fence went.
func (s *Store) beforeCommit(tx *Tx, writes []*Write, fence *cache.Fence, unfenced []string, raising error) error {
	early, premature := errors.AsType[*cache.Premature](raising)
	switch {
	case errors.Is(raising, cache.ErrPinned), premature && !early.Unfenced():
		return raising
	case raising != nil && slices.ContainsFunc(writes, func(w *Write) bool { return w.strong }):
		if premature {
			raising = early.Unwrap() // waiting would not help it
		}
		return errUnfenced(raising)
	case premature:
		return raising
	case raising != nil:
		unfenced = keysOf(tx.outdated)
	case len(tx.fresh) > 0:
		fence.Refresh(valuesOf(tx.fresh))
	}
	return s.queueRepair(tx, unfenced)
}

// An unknownCommit may yet take effect.
type unknownCommit struct {
	sentCommit
	over  func(context.Context) bool
	until time.Time
}

// outwait keeps a fence up, in the background, until its transaction can no longer
// commit. If the Store closes first, that is left to its successor.
func (s *Store) outwait(c *unknownCommit) {
	over := func() bool {
		ctx, cancel := context.WithTimeout(s.closing, time.Second)
		defer cancel()
		return c.over(ctx)
	}
	s.unknown.Store(c, nil)
	s.background.Go(func() {
		for c.fence.Extend(); time.Now().Before(c.until) && !over(); c.fence.Extend() {
			if !s.sleep(250 * time.Millisecond) {
				return
			}
		}
		s.unknown.Delete(c)
		s.lift(c.sentCommit, nil) // their callers have had the answer
	})
}

func (s *Store) invalidateAgain(names map[string]bool) {
	for name := range names {
		if t := s.byID[cache.TableOf(name)]; t != nil && t.InvalidateAgain > 0 {
			s.evictAt(time.Now().Add(t.InvalidateAgain), name)
		}
	}
}

// Without its fence, a write to a table with a queue could overtake that.
func skipsFence(t *schema.Table) bool {
	return t.Consistency == schema.Eventual && t.Write != schema.Behind
}

func needsFence(t *schema.Table) bool {
	return t.Consistency == schema.Strong || t.Write == schema.Behind
}

func anyNeedsFence(keys []schema.Key) bool {
	return slices.ContainsFunc(keys, func(k schema.Key) bool { return needsFence(k.Mapping.Table) })
}

func errUnfenced(cause error) error {
	return fmt.Errorf("%w, and the write changes a table with consistency: strong or write: behind", cause)
}
