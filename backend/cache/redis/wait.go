package redis

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/throughline/throughline/backend/cache/epoch"
	"github.com/throughline/throughline/backend/cache/shared"
	"github.com/throughline/throughline/backend/clock"
)

var errSwitching = fmt.Errorf("%w: the proxies are changing masters, or the epoch record cannot be read", shared.ErrAway)

// An epochWait implements shared.EpochWait.
type epochWait struct {
	views      *views
	cause      error // of a failed call; nil if it waits for a master or a reading
	cutOff     []int // the shards that must be off
	unrecorded bool  // they cannot be, for lack of a record
}

func (w *epochWait) Error() string {
	if w.unrecorded {
		return w.cause.Error() + "; going on without it needs the epoch record, so run `throughline install`"
	}
	return w.Unwrap().Error()
}

func (w *epochWait) Unwrap() error { return cmp.Or(w.cause, errSwitching) }

func (w *epochWait) Unfenced() bool { return w.cause != nil }

func (w *epochWait) Await(deadline time.Time) bool {
	if w.unrecorded {
		return false
	}
	for _, i := range w.cutOff {
		waiting := &w.views.Load().shards[i].cutOff
		waiting.Add(1)
		defer waiting.Add(-1)
	}
	inTheWay := func(h shard) bool {
		if w.cutOff == nil {
			return h.Phase == epoch.Moving
		}
		return h.Phase != epoch.Off && slices.Contains(w.cutOff, h.number)
	}
	called := w.views.clock.Now()
	_, ok := w.views.await(deadline, func(v *view) bool {
		return v.until-epoch.Lease >= called && !slices.ContainsFunc(v.shards, inTheWay)
	})
	return ok
}

// switching reports whether readers may be using other masters than v's for these parts.
func (t *Tier) switching(v *view, parts [][]string, leased clock.Instant) bool {
	for i, part := range parts {
		if len(part) > 0 && (v.shards[i].Phase == epoch.Moving || t.clock.Now() >= leased) {
			return true
		}
	}
	return false
}

// judge returns an epochWait if one of the shards that failed may still be read.
func (t *Tier) judge(v *view, errs []error) error {
	var cutOff []int
	for i, err := range errs {
		if errors.Is(err, shared.ErrPinned) {
			return err
		} else if err != nil && (v.shards[i].Phase != epoch.Off || t.clock.Now() >= v.until) {
			cutOff = append(cutOff, i)
		}
	}
	if cutOff == nil {
		return cmp.Or(errs...)
	}
	return &epochWait{t.views, cmp.Or(errs...), cutOff, !v.recorded}
}

// gravest returns an error that asks for all the waiting that a and b do.
func gravest(a, b error) error {
	first, waitsA := errors.AsType[*epochWait](a)
	second, waitsB := errors.AsType[*epochWait](b)
	switch {
	case !waitsB:
		return cmp.Or(a, b)
	case !waitsA, !second.Unfenced():
		return b
	case !first.Unfenced():
		return a
	}
	return &epochWait{first.views, first.cause, slices.Concat(first.cutOff, second.cutOff), first.unrecorded || second.unrecorded}
}
