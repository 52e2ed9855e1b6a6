package backend

import (
	"context"
	"errors"
	"slices"

	"github.com/throughline/throughline/backend/behind"
	"github.com/throughline/throughline/backend/cache"
	"github.com/throughline/throughline/schema"
)

// maxRebases bounds the tries to catch a busy row between two writes.
const maxRebases = 50

// rebase corrects the pins of rows that are written too often ever to be
// unpinned, so that they show a restock, a default or a dead letter. What it
// leaves undone, the next round does.
func (f *flusher) rebase(ctx context.Context, names []string, rows map[string]behind.Change) error {
	if len(names) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, f.store.timeout)
	defer cancel()
	// No flush commits meanwhile, so a pin is its row plus what marks calls pending.
	tx, marks, err := f.begin(ctx)
	if err != nil {
		return err
	}
	defer tx.sql.Rollback()
	var keys []schema.Key
	names = slices.DeleteFunc(names, func(name string) bool {
		c := rows[name]
		x, err := f.describe(ctx, c.Table)
		if err != nil || x.Table.Viewer != "" { // what this role sees must not reach the pin
			return true
		}
		keys = append(keys, x.key(c.PrimaryKey()))
		return false
	})
	if err := tx.lock(keys); err != nil {
		return err
	}

	queued, after := map[string]*behind.Change{}, ""
	for range maxRebases {
		view, err := f.store.queue.Read(after, names)
		if err != nil || !view.ToEnd {
			return err
		}
		records, err := recordsOf(view.Batches)
		if err == nil {
			records, err = marks.pending(records)
		}
		if err != nil {
			return err
		}
		if _, err := behind.MergeInto(queued, records); err != nil {
			return err
		}
		if n := len(view.Batches); n > 0 {
			after = view.Batches[n-1].ID
		}

		var swaps []cache.Swap
		for i, swap := range view.Pins {
			c := rows[swap.Name]
			row, err := tx.Get(keys[i])
			if err != nil {
				return err
			}
			if change := queued[c.Row()]; swap.Pin != "" && change != nil {
				if pin, err := behind.Pin(swap.Pin).Rebased(keys[i].Mapping.Table, row, change); err == nil && string(pin) != swap.Pin {
					swaps = append(swaps, cache.Swap{Name: swap.Name, Stored: swap.Stored, Pin: string(pin)})
				}
			}
		}
		if swaps == nil {
			return nil
		}
		if err := f.store.queue.Repin(swaps); !errors.Is(err, cache.ErrChanged) {
			return err
		}
	}
	return nil
}
