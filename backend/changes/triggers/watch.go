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
)

// A watcher finds in the catalog what triggers do not report. Fingerprints are
// kept in the database, so that DDL is noticed also if no proxy ran at the time.
type watcher struct {
	*Feed
	deliver   func([]changes.Event) error
	due       time.Time
	checked   map[string]string // the fingerprint at which each table's triggers were compared
	untrusted map[string]bool   // tables whose triggers are missing or out of date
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
	ctx, cancel := context.WithTimeout(ctx, queryLimit)
	defer cancel()
	stored, err := w.watched(ctx)
	if err != nil {
		return err
	}
	prints, err := w.dialect.fingerprints(ctx, slices.Collect(maps.Keys(stored)))
	if err != nil {
		return err
	}
	rest := min(max(watchEvery, watchShare*time.Since(began)), longestUnseen)
	for id, last := range stored {
		current := digest(prints[id])
		if err := w.check(ctx, id, current); err != nil {
			return err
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

func (w *watcher) check(ctx context.Context, id, fingerprint string) error {
	if w.checked[id] == fingerprint {
		return nil
	}
	d, err := w.compare(ctx, id)
	if err != nil {
		return err
	}
	if len(d.missing) > 0 && !w.untrusted[id] {
		w.Log.Warn("a table's triggers are missing or out of date, so it is invalidated every second; run `throughline install`", "table", id)
	}
	w.checked[id], w.untrusted[id] = fingerprint, len(d.missing) > 0
	return nil
}
