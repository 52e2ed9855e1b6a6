package triggers

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/throughline/throughline/backend/changes"
	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/schema"
)

const (
	pageSize = 5000 // events read at once
	// The pause between reads of the outbox grows with the time since its last event.
	shortestPause = 2 * time.Millisecond
	longestPause  = 100 * time.Millisecond

	leaseSeconds = 6
	renewEvery   = 2 * time.Second
	queryLimit   = 30 * time.Second
)

func (f *Feed) query(ctx context.Context, format string, args ...any) ([]schema.Row, error) {
	ctx, cancel := context.WithTimeout(ctx, queryLimit)
	defer cancel()
	return f.db.Query(ctx, fmt.Sprintf(format, args...))
}

// Follow implements changes.Feed.
//
// The lease only saves work. An event is deleted after it has been delivered,
// so a follower that wakes from a freeze beside its successor does no harm.
func (f *Feed) Follow(ctx context.Context, deliver func([]changes.Event) error) error {
	err := f.lease(ctx)
	if err == nil {
		defer f.release(ctx)
		if err = deliver(nil); err != nil {
			return err
		}
		group, ctx := errgroup.WithContext(ctx)
		group.Go(func() (err error) {
			for err == nil {
				if err = pause(ctx, renewEvery); err == nil {
					err = f.lease(ctx)
				}
			}
			return err
		})
		group.Go(func() error { return f.consume(ctx, deliver) })
		err = group.Wait()
	}
	if _, broken := errors.AsType[*database.RejectedError](err); broken {
		// A helper table is gone. Each new try bounds how stale a row can be.
		return errors.Join(fmt.Errorf("%w; run `throughline install`", err), deliver(wholeTables(f.tables)))
	}
	return err
}

// lease takes or renews the right to follow, by the database's clock. It is a
// row and not a lock, which would outlast a frozen holder and need a session.
func (f *Feed) lease(ctx context.Context) error {
	free := fmt.Sprintf("(holder = '%s' OR expires <= %s)", f.holder, f.dialect.now())
	rows, err := f.query(ctx, "SELECT CASE WHEN %s THEN 'free' END FROM %s", free, followerTable)
	if err == nil && len(rows) == 0 {
		_, err = f.query(ctx, "%s", f.dialect.insertNew(followerTable+" (id, holder, expires)", "1, '', 0"))
	} else if err == nil && !rows[0].At(0).Valid {
		return changes.ErrFollowed
	}
	if err == nil {
		_, err = f.query(ctx, "UPDATE %s SET holder = '%s', expires = %s + %d WHERE %s", followerTable, f.holder, f.dialect.now(), leaseSeconds, free)
	}
	if err == nil {
		rows, err = f.query(ctx, "SELECT id FROM %s WHERE holder = '%s'", followerTable, f.holder)
	}
	if err == nil && len(rows) == 0 {
		return changes.ErrFollowed
	}
	return err
}

func (f *Feed) release(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	_, _ = f.query(ctx, "UPDATE %s SET expires = 0 WHERE holder = '%s'", followerTable, f.holder) // or else it runs out
}

func (f *Feed) consume(ctx context.Context, deliver func([]changes.Event) error) error {
	w := &watcher{Feed: f, deliver: deliver, checked: map[string]string{}, untrusted: map[string]bool{}, retry: map[string]time.Time{}}
	if f.db.Dialect() == database.MySQL {
		if _, err := (mysql{f.db}).files(ctx); err != nil {
			f.Log.Warn("TRUNCATE may go unseen; run: GRANT PROCESS ON *.* TO the proxy's user", "error", err)
		}
	}
	for lastEvent := time.Now(); ; {
		if err := w.watch(ctx); err != nil {
			return err
		}
		began := time.Now()
		// Ids commit out of order, so there is no cursor: what is there is unhandled.
		page, err := f.query(ctx, "SELECT id, source, old_keys, new_keys FROM %s ORDER BY id LIMIT %d", outboxTable, pageSize)
		if err != nil {
			return err
		}
		wait := shortestPause
		if len(page) == 0 {
			// An empty read is slow while an open transaction has written much.
			wait = max(wait, min(time.Since(lastEvent)/10, longestPause), min(4*time.Since(began), time.Second))
		} else {
			if err := deliver(eventsOf(page, w.untrusted)); err != nil {
				return err
			}
			if err := f.forget(ctx, page); err != nil {
				return err
			}
			lastEvent = time.Now()
		}
		if err := pause(ctx, wait); err != nil {
			return err
		}
	}
}

// eventsOf lets a table stand for its rows if they make up most of a full page:
// then a bulk change is seen at once, and not when its last event is reached.
func eventsOf(page []schema.Row, untrusted map[string]bool) []changes.Event {
	var batch changes.Batch
	counts := map[string]int{}
	for _, r := range page {
		counts[r.At(1).Text]++
	}
	for _, r := range page {
		e := changes.Event{Table: r.At(1).Text}
		if !untrusted[e.Table] && (len(page) < pageSize || counts[e.Table] <= pageSize/2) {
			e.Before, e.After = parseImage(r.At(2)), parseImage(r.At(3))
		}
		batch.Add(e)
	}
	return batch.Take()
}

func (f *Feed) forget(ctx context.Context, page []schema.Row) error {
	ids := make([]string, len(page))
	for i, r := range page {
		ids[i] = r.At(0).Text
	}
	_, err := f.query(ctx, "%s", f.dialect.deleteEvents(strings.Join(ids, ",")))
	return err
}

func wholeTables(ids []string) (events []changes.Event) {
	for _, id := range ids {
		events = append(events, changes.Event{Table: id})
	}
	return events
}

func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}
