package repair

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/schema"
)

const (
	// maxNames bounds the entries of one item, and maxItems the items of one round.
	maxNames, maxItems = 1000, 100
	// maxTries is how often an item fails before it becomes a dead letter.
	maxTries = 16
	// An item's pause doubles with each try.
	firstPause, maxPause = time.Second, 5 * time.Minute
)

// Invalidation is the kind of a dead letter that was an item of the queue.
const Invalidation = "invalidation"

// Enqueue has the named cache entries invalidated if tx commits.
func (t *Tables) Enqueue(ctx context.Context, tx database.Tx, names []string) error {
	for part := range slices.Chunk(names, maxNames) {
		item := schema.NewRow(encodeNames(part), number(0), number(0))
		if _, err := tx.Insert(ctx, t.items, t.items.Columns[itemEntries:itemDue+1], []schema.Row{item}); err != nil {
			return fmt.Errorf("queueing the invalidation in %s: %w", t.items.Name, err)
		}
	}
	return nil
}

// A Drain empties the queue. Any number of proxies may run one.
type Drain struct {
	*Tables
	Invalidate func(names []string) error
	// Outage is the error of Invalidate that is no item's fault.
	Outage error
	Log    *slog.Logger
}

// Round handles some of the items that are due by now, and reports whether there may be more.
//
// It goes by ids that it has seen, never by a range: a lower one may commit later.
func (d Drain) Round(ctx context.Context, now time.Time) (more bool, err error) {
	// SQLite answers a statement that never varies without taking a lock.
	if first, err := d.db.Query(ctx, "SELECT id FROM "+d.items.Name+" LIMIT 1"); err != nil || len(first) == 0 {
		return false, err
	}
	ids, err := d.db.Query(ctx, fmt.Sprintf("SELECT id FROM %s WHERE due <= %d ORDER BY id LIMIT %d", d.items.Name, now.UnixMilli(), maxItems))
	if err != nil || len(ids) == 0 {
		return false, err
	}
	items, err := d.db.Load(ctx, d.items.Primary, ids)
	if err != nil {
		return false, err
	}
	failures := map[schema.Row]error{}
	if err := d.invalidate(existing(items), failures); err != nil {
		return false, err
	}

	var dead []Letter
	err = d.transact(ctx, func(tx database.Tx) error {
		items, err := tx.Lock(ctx, d.items.Primary, ids)
		if err != nil {
			return err
		}
		var finished []schema.Row
		for _, item := range existing(items) {
			id := d.items.Primary.Key(item)
			tries := numberAt(item, itemTries) + 1
			switch failure := failures[id]; {
			case failure == nil:
				finished = append(finished, id)
			case numberAt(item, itemDue) > now.UnixMilli(): // another proxy has counted this try
			case tries < maxTries:
				due := now.Add(min(firstPause<<max(tries-1, 0), maxPause))
				_, err = tx.Update(ctx, d.items, d.items.Columns[itemTries:itemDue+1],
					[]schema.Row{id}, []schema.Row{schema.NewRow(number(tries), number(due.UnixMilli()))})
			default:
				var letter Letter
				letter, err = d.AddLetter(ctx, tx, Invalidation, item.At(itemEntries).Text, failure)
				dead = append(dead, letter)
				finished = append(finished, id)
			}
			if err != nil {
				return err
			}
		}
		if finished == nil {
			return nil
		}
		return tx.Delete(ctx, d.items, finished)
	})
	if err != nil {
		return false, err
	}
	for _, letter := range dead {
		d.Log.Warn("an invalidation kept failing and is now a dead letter; see `throughline dead-letters list`",
			"id", letter.ID, "tries", maxTries, "error", letter.Error)
	}
	return len(ids) == maxItems, nil
}

// invalidate tries items together, and halves them until each one that fails is
// alone. It notes those by id, and returns only an outage.
func (d Drain) invalidate(items []schema.Row, failures map[schema.Row]error) error {
	var all []string
	var err error
	for _, item := range items {
		names, damage := Names(item.At(itemEntries).Text)
		all = append(all, names...)
		err = errors.Join(err, damage)
	}
	if err == nil {
		err = d.Invalidate(all)
	}
	switch half := len(items) / 2; {
	case err == nil || errors.Is(err, d.Outage):
		return err
	case half > 0:
		if err := d.invalidate(items[:half], failures); err != nil {
			return err
		}
		return d.invalidate(items[half:], failures)
	}
	for _, item := range items {
		failures[d.items.Primary.Key(item)] = err
	}
	return nil
}
