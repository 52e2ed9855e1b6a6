package pglog

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/throughline/throughline/backend/changes"
)

// A database has two slot names, and the second is in use only during a handover:
//
//  1. A proxy that finds the feed followed notes that the follower's place is wanted.
//  2. The follower notes that it is leaving, and goes on delivering.
//  3. One proxy gets the other slot, and waits for the first to end.
//  4. The follower delivers all that came before that slot, and notes it as its heir.
//
// A slot that is nobody's heir begins with a gap. A note is a row of the state table.
const (
	wanted  = "wanted"
	leaving = "leaving"
	heir    = "heir"
	tick    = "tick" // says nothing: it is written for the sake of its commit
)

const (
	// handoverLimit bounds a whole handover.
	handoverLimit = 5 * time.Second
	// slotWait is how long a proxy that wants the place gets to begin its slot.
	slotWait = 3 * time.Second
	// wantedWait is how long the feed of a reload gets to say that it wants the place.
	wantedWait = 250 * time.Millisecond
)

// note writes a note, and returns its transaction's id. The commit flushes the log,
// and waits for no standby.
func (f *Feed) note(ctx context.Context, name, about string) (uint64, error) {
	xid, err := f.value(ctx, `INSERT INTO `+stateTable+` (name, state, since)
		SELECT $1::text, $2::text, pg_current_xact_id() FROM set_config('synchronous_commit', 'local', true)
		ON CONFLICT (name) DO UPDATE SET state = excluded.state, since = excluded.since RETURNING since::text`, name, about)
	if err != nil {
		return 0, err
	}
	return strconv.ParseUint(xid, 10, 64)
}

// A slot is a follower's. The zero slot stands for none.
type slot struct {
	name, pid string
	start     string // its pid and position, or empty while it is being created
	notes     []string
}

func (s slot) is(note string) bool { return slices.Contains(s.notes, note) }

func (f *Feed) slotNames() (string, string) { return f.slotPrefix() + "_a", f.slotPrefix() + "_b" }

func (f *Feed) readSlots(ctx context.Context) ([]slot, error) {
	a, b := f.slotNames()
	rows, err := f.query(ctx, `SELECT slot_name::text, active_pid::text, start,
			(SELECT string_agg(name, ' ') FROM `+stateTable+` WHERE state IN (active_pid::text, start))
		FROM pg_replication_slots, LATERAL (SELECT active_pid || ' ' || confirmed_flush_lsn AS start) s
		WHERE slot_name::text IN ($1, $2)`, a, b)
	var slots []slot
	for _, row := range rows {
		slots = append(slots, slot{name: row[0], pid: row[1], start: row[2], notes: strings.Fields(row[3])})
	}
	return slots, err
}

// vacancy returns the name of the slot to open, or changes.ErrFollowed.
func (f *Feed) vacancy(ctx context.Context) (string, error) {
	slots, err := f.readSlots(ctx)
	if err != nil {
		return "", errors.Join(err, f.state.Check(ctx))
	}
	a, b := f.slotNames()
	switch {
	case len(slots) == 0:
		return a, nil
	case len(slots) > 1:
	case slots[0].is(leaving) && slots[0].name == a:
		return b, nil
	case slots[0].is(leaving):
		return a, nil
	case !slots[0].is(wanted):
		if _, err := f.note(ctx, wanted, slots[0].pid); err != nil {
			return "", err
		}
	}
	return "", changes.ErrFollowed
}

func (w *follower) slots(ctx context.Context) (own, other slot, err error) {
	slots, err := w.readSlots(ctx)
	for _, s := range slots {
		if s.pid == w.pid {
			own = s
		} else {
			other = s
		}
	}
	return own, other, err
}

// awaitTurn waits until the follower has the only slot, and reports whether it is an heir.
func (w *follower) awaitTurn(ctx context.Context) (bool, error) {
	_, err := changes.TimeUntil(ctx, func() (bool, error) {
		_, other, err := w.slots(ctx)
		if other.name != "" && !other.is(leaving) {
			return false, changes.ErrFollowed
		}
		return other.name == "", err
	})
	if err != nil {
		return false, err
	}
	if _, err := w.note(ctx, leaving, ""); err != nil { // a pid may come again
		return false, err
	}
	own, _, err := w.slots(ctx) // anew, as notes are read earlier than slots
	return own.is(heir), err
}

// handOver returns once a successor has missed nothing, or none is to be expected.
func (w *follower) handOver(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, handoverLimit)
	defer cancel()
	successor, err := w.awaitSuccessor(ctx)
	if err != nil || successor.start == "" {
		return err
	}
	if _, err := w.prove(ctx); err != nil {
		return err
	}
	// The new slot has waited for the writers of the tables that joined before it,
	// and the successor sees for itself which joined later.
	if err := w.outdateAllPending(ctx); err != nil {
		return err
	}
	_, err = w.note(ctx, heir, successor.start)
	return err
}

func (w *follower) awaitSuccessor(ctx context.Context) (successor slot, err error) {
	if _, err := w.note(ctx, leaving, w.pid); err != nil {
		return slot{}, err
	}
	began := time.Now()
	_, err = changes.TimeUntil(ctx, func() (bool, error) {
		waited := time.Since(began)
		own, other, err := w.slots(ctx)
		successor = other
		switch {
		case other.name != "":
			return other.start != "", err
		case own.is(wanted):
			return waited > slotWait, err
		default:
			return waited > wantedWait, err
		}
	})
	return successor, err
}
