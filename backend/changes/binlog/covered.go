package binlog

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/throughline/throughline/backend/database"
)

const (
	// Other engines may keep their rows elsewhere, or lose them without a word.
	tablesQuery = `SELECT table_schema, table_name FROM information_schema.tables
WHERE table_schema = ? AND engine IN ('InnoDB', 'RocksDB')`
	narrowedQuery = "SELECT DISTINCT table_schema, table_name FROM information_schema.column_privileges WHERE table_schema = ?"
)

// readCovered returns the sorted IDs of the tables whose every change the log tells
// of. Cascades are not logged, so all that can cascade into one must be in sight.
func (c *interpreter) readCovered(ctx context.Context, _ all) ([]string, error) {
	keys, err := c.keys.Get(ctx, all{})
	if err != nil {
		return nil, err
	}
	ids := map[string]bool{}
	for _, d := range c.databases {
		if err := c.addInSight(ctx, d, ids); err != nil {
			return nil, err
		}
	}
	for before := -1; before != len(ids); {
		before = len(ids)
		for _, k := range keys {
			if k.Acts() && !ids[k.Parent] {
				delete(ids, k.Child)
			}
		}
	}
	return slices.Sorted(maps.Keys(ids)), nil
}

// addInSight adds the tables of a database whose foreign keys the catalog shows.
func (c *interpreter) addInSight(ctx context.Context, d string, ids map[string]bool) error {
	rows, err := c.query(ctx, tablesQuery, d)
	if err != nil {
		return err
	}
	for _, row := range rows {
		if n := (name{row.At(0).Text, row.At(1).Text}); c.delivers(n) {
			ids[c.id(n.id())] = true
		}
	}
	// An account that is granted only some columns may not see the keys of the others.
	if rows, err = c.query(ctx, narrowedQuery, d); err != nil {
		return err
	}
	for _, row := range rows {
		n := name{row.At(0).Text, row.At(1).Text}
		_, err := c.query(ctx, "SHOW CREATE TABLE "+database.MySQL.Quote(n.database)+"."+database.MySQL.Quote(n.table))
		if errors.Is(err, database.ErrUnavailable) {
			return err
		}
		if err != nil {
			delete(ids, c.id(n.id()))
		}
	}
	return nil
}
