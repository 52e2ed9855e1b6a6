package triggers

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/throughline/throughline/backend/changes"
)

const (
	watchEvery = time.Second
	// A slow catalog is read less often, to take a fiftieth of the time at most.
	watchShare    = 50
	longestUnseen = 10 * time.Second
	// A table that is locked keeps its description waiting. Trying again takes a
	// tenth of the time at most.
	describeLimit = 5 * time.Second
	retryShare    = 10
)

// A watcher finds in the catalog what triggers do not report. Fingerprints are
// kept in the database, so that DDL is noticed also if no proxy ran at the time.
type watcher struct {
	*Feed
	deliver   func([]changes.Event) error
	due       time.Time
	checked   map[string]string    // the fingerprint at which each table's triggers were compared
	untrusted map[string]bool      // tables whose triggers are missing or out of date, or cannot be compared
	retry     map[string]time.Time // when to try those again that could not be compared
}

func (f *Feed) watched(ctx context.Context) (map[string]string, error) {
	rows, err := f.query(ctx, "SELECT source, fingerprint FROM %s", watchedTable)
	stored := map[string]string{}
	for _, r := range rows {
		stored[r.At(0).Text] = r.At(1).Text
	}
	return stored, err
}

// watch, when it is due, invalidates the tables that have changed and those
// whose triggers cannot be trusted.
func (w *watcher) watch(ctx context.Context) error {
	began := time.Now()
	if began.Before(w.due) {
		return nil
	}
	reading, cancel := context.WithTimeout(ctx, queryLimit)
	defer cancel()
	stored, err := w.watched(ctx)
	if err != nil {
		return err
	}
	prints, err := w.dialect.fingerprints(reading, slices.Collect(maps.Keys(stored)))
	if err != nil {
		return err
	}
	rest := min(max(watchEvery, watchShare*time.Since(began)), longestUnseen)
	for id, last := range stored {
		current := digest(prints[id])
		if w.check(ctx, id, current); ctx.Err() != nil {
			return ctx.Err()
		}
		if current != last || w.untrusted[id] {
			if err := w.deliver([]changes.Event{{Table: id}}); err != nil {
				return err
			}
		}
		if current != last {
			if _, err := w.query(ctx, "UPDATE %s SET fingerprint = '%s' WHERE source = %s", watchedTable, current, w.dialect.literal(id)); err != nil {
				return err
			}
		}
	}
	w.due = time.Now().Add(rest)
	return nil
}

// check distrusts a table that it cannot describe, so that the others go on.
func (w *watcher) check(ctx context.Context, id, fingerprint string) {
	if retry, failed := w.retry[id]; w.checked[id] == fingerprint && (!failed || time.Now().Before(retry)) {
		return
	}
	limited, cancel := context.WithTimeout(ctx, describeLimit)
	defer cancel()
	began := time.Now()
	d, err := w.compare(limited, id)
	switch {
	case w.untrusted[id] || ctx.Err() != nil:
	case err != nil:
		w.Log.Warn("a table cannot be described, so it is invalidated every second", "table", id, "error", err)
	case len(d.missing) > 0:
		w.Log.Warn("a table's triggers are missing or out of date, so it is invalidated every second; run `throughline install`", "table", id)
	}
	if delete(w.retry, id); err != nil {
		w.retry[id] = time.Now().Add(retryShare * time.Since(began))
	}
	w.checked[id], w.untrusted[id] = fingerprint, err != nil || len(d.missing) > 0
}
