package pglog

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pglogrepl"
	"golang.org/x/sync/errgroup"

	"github.com/throughline/throughline/backend/changes"
)

const (
	// watchEvery is how often the catalog is read and the slot advanced.
	watchEvery = 500 * time.Millisecond
	// maxPause is the longest pause between two looks at an invisible commit.
	maxPause = 50 * time.Millisecond
)

// A follower delivers what a stream receives, while it holds the slot.
type follower struct {
	*Feed
	receiver func([]changes.Event) error
	stream   *stream
	pid      uint32 // of the server process that holds the slot for it
	catalog  atomic.Pointer[catalog]

	delivering, watching sync.Mutex

	delivered atomic.Uint64 // an LSN
	// The slot never passes horizon, which is stored. One that is found beyond it
	// was made anew or moved by someone else, and has skipped changes.
	horizon pglogrepl.LSN
	quiet   pglogrepl.LSN // the log's end after horizon was stored
}

func (w *follower) deliver(events []changes.Event) error {
	w.delivering.Lock()
	defer w.delivering.Unlock()
	return w.receiver(events)
}

func (w *follower) run(ctx context.Context, group *errgroup.Group) error {
	if err := w.resume(ctx); err != nil {
		return err
	}
	// Apart, as reading the catalog takes many times as long as an event.
	group.Go(func() error { return w.keepWatch(ctx) })
	for {
		if err := w.forward(ctx, w.stream.take()); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-w.stream.arrived:
		case <-time.After(watchEvery): // the log's end moves without events too
		}
	}
}

// resume invalidates what has changed unseen since the last follower.
func (w *follower) resume(ctx context.Context) error {
	whole, err := w.value(ctx, `SELECT 1 FROM pg_replication_slots, `+stateTable+`
		WHERE slot_name = $1 AND CASE WHEN name = '' THEN confirmed_flush_lsn <= state::pg_lsn END`, w.slot)
	if err == nil && whole == "" {
		err = w.deliver(everything)
	}
	if err != nil {
		return err
	}
	if err := errors.Join(w.watchCatalog(ctx, true), w.moveHorizon(ctx)); err != nil {
		return err
	}
	return w.deliver(nil)
}

func (w *follower) keepWatch(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(watchEvery):
		}
		// Storing the horizon moves the log's end, which is no reason to do it again.
		delivered := pglogrepl.LSN(w.delivered.Load())
		if delivered > w.quiet {
			if err := w.moveHorizon(ctx); err != nil {
				return err
			}
		}
		w.stream.confirmed.Store(uint64(min(delivered, w.horizon)))
		if err := w.watchCatalog(ctx, false); err != nil {
			return err
		}
	}
}

// unhurried keeps a write to the state table from waiting for a disk or a standby.
// Losing one costs an invalidation.
const unhurried = `set_config('synchronous_commit', 'off', true) = 'off'`

func (w *follower) moveHorizon(ctx context.Context) error {
	horizon, err := w.value(ctx, `INSERT INTO `+stateTable+` (name, state)
		SELECT '', pg_current_wal_insert_lsn() FROM pg_replication_slots WHERE slot_name = $1 AND active_pid::text = $2 AND `+unhurried+`
		ON CONFLICT (name) DO UPDATE SET state = excluded.state RETURNING state`, w.slot, fmt.Sprint(w.pid))
	if err != nil {
		return err
	}
	if horizon == "" {
		return fmt.Errorf("replication slot %s is no longer this proxy's", w.slot)
	}
	quiet, err := w.value(ctx, `SELECT pg_current_wal_insert_lsn()::text`)
	if err != nil {
		return err
	}
	return errors.Join(w.horizon.Scan(horizon), w.quiet.Scan(quiet))
}

// forward delivers commits under the names of the published tables.
func (w *follower) forward(ctx context.Context, c commits) error {
	if err := w.awaitVisible(ctx, c.xids); err != nil {
		return err
	}
	events := c.events.Take()
	unknown := func(e changes.Event) bool { return w.catalog.Load().members[e.Table].tables == nil }
	if slices.ContainsFunc(events, unknown) { // a new partition, say
		if err := w.watchCatalog(ctx, false); err != nil {
			return err
		}
	}
	var named []changes.Event
	for _, e := range events {
		if unknown(e) { // it is gone, and whose it was is not known
			named = everything
			break
		}
		for _, e.Table = range w.catalog.Load().members[e.Table].tables {
			named = append(named, e)
		}
	}
	if len(named) > 0 {
		if err := w.deliver(named); err != nil {
			return err
		}
	}
	w.delivered.Store(uint64(c.end))
	return nil
}

// awaitVisible waits until new queries see the transactions. Otherwise:
//
//  1. A commit is logged, and its event invalidates the row.
//  2. A reader misses, still sees the old row, and caches it.
//  3. The commit becomes visible, and no event follows.
func (w *follower) awaitVisible(ctx context.Context, xids []uint32) error {
	for pause := 100 * time.Microsecond; len(xids) > 0; pause = min(2*pause, maxPause) {
		text, err := w.value(ctx, `SELECT pg_current_snapshot()::text`)
		if err != nil {
			return err
		}
		s, err := ParseSnapshot(text)
		if err != nil {
			return err
		}
		if xids = slices.DeleteFunc(xids, s.Sees); len(xids) > 0 {
			time.Sleep(pause)
		}
	}
	return nil
}

// A Snapshot has the low 32 bits of transaction ids, as the log does.
type Snapshot struct {
	next    uint32
	running []uint32
}

// ParseSnapshot reads "xmin:xmax:xip,xip".
func ParseSnapshot(text string) (Snapshot, error) {
	var ids []uint32
	for field := range strings.FieldsFuncSeq(text, func(r rune) bool { return r < '0' || r > '9' }) {
		if id, err := strconv.ParseUint(field, 10, 64); err == nil {
			ids = append(ids, uint32(id))
		}
	}
	if len(ids) < 2 {
		return Snapshot{}, fmt.Errorf("%q is not a snapshot", text)
	}
	return Snapshot{ids[1], ids[2:]}, nil
}

// Sees reports whether the transaction was over when the snapshot was taken.
func (s Snapshot) Sees(xid uint32) bool {
	return int32(xid-s.next) < 0 && !slices.Contains(s.running, xid)
}
