package backend

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/schema"
)

// This file sends a Tx's staged changes, and notes what they outdate.

// Flush sends the changes made so far, so that the database sees them before
// any later ones. Otherwise changes of different rows may swap places.
func (tx *Tx) Flush() error {
	for len(tx.pending) > 0 && tx.err == nil {
		var alike []*stagedRow
		first := *tx.pending[0]
		tx.pending = slices.DeleteFunc(tx.pending, func(r *stagedRow) bool {
			ok := len(alike) < maxGroup && r.sharesStatement(&first)
			if ok {
				alike = append(alike, r)
			}
			return ok
		})
		if first.assumed {
			slices.SortFunc(alike, byKey)
		}
		tx.err = tx.send(alike)
	}
	if tx.triggered != nil || tx.cascaded {
		clear(tx.rows)
		clear(tx.aliases)
	}
	tx.pending, tx.moved, tx.unnamed, tx.triggered, tx.cascaded = nil, false, false, nil, false
	return tx.err
}

func (r *stagedRow) sharesStatement(other *stagedRow) bool {
	return r.index.Table == other.index.Table && r.change == other.change && (r.change == remove ||
		slices.EqualFunc(r.fields, other.fields, func(a, b schema.Field) bool { return a.Column == b.Column }))
}

// send makes one statement of rows that have the same kind of change.
func (tx *Tx) send(rows []*stagedRow) (err error) {
	if err := tx.checkLeads(rows); err != nil {
		return err
	}
	table := rows[0].index.Table
	var columns []*schema.Column
	for _, f := range rows[0].fields {
		columns = append(columns, f.Column)
	}
	keys, values := make([]schema.Row, len(rows)), make([]schema.Row, len(rows))
	var scratch []schema.Value
	for i, r := range rows {
		scratch = scratch[:0]
		for _, f := range r.fields {
			scratch = append(scratch, f.Value)
		}
		keys[i], values[i] = table.Primary.Key(r.stored), schema.NewRow(scratch...)
	}

	if table.Triggers {
		clear(tx.fresh) // they may change those rows again
	}
	var stored []schema.Row
	switch rows[0].change {
	case update:
		stored, err = tx.sql.Update(tx.ctx, table, columns, keys, values)
	case insert:
		stored, err = tx.sql.Insert(tx.ctx, table, columns, values)
		err = lostInsertRace(err, rows[0].index)
	default:
		stored, err = make([]schema.Row, len(rows)), tx.sql.Delete(tx.ctx, table, keys)
	}
	if err != nil {
		return err
	}
	for i, r := range rows {
		switch {
		case r.assumed:
			if err := tx.settleAssumed(r, stored[i]); err != nil {
				return err
			}
		case r.change == update && !stored[i].Exists():
			return database.NotWritten(table)
		default:
			tx.record(r, stored[i])
		}
	}
	return nil
}

// lostInsertRace recognises a row that appeared after it was found absent, which
// no lock prevents. Running the write again will update it.
func lostInsertRace(err error, x *index) error {
	rejected, ok := errors.AsType[*database.RejectedError](err)
	if ok && rejected.Duplicate &&
		slices.Equal(slices.Sorted(slices.Values(rejected.Columns)), slices.Sorted(slices.Values(database.Names(x.Columns)))) {
		return fmt.Errorf("%w: %w", database.ErrConflict, err)
	}
	return err
}

// record notes that r is now stored as after, and which entries that outdates.
func (tx *Tx) record(r *stagedRow, after schema.Row) {
	before, primary := r.stored, r.index.primary
	name := primary.rowName(primary.Key(cmp.Or(after, before)))
	tx.outdated[name] = true
	tx.recordGroups(primary.Table, r.fields, before, after)
	*r = stagedRow{index: primary, stored: after}
	tx.rows[name] = r
	if primary.Table.Write == schema.Refresh {
		e := primary.rowEntry(primary.Key(cmp.Or(after, before)))
		if primary.Table.Triggers || tx.store.cache.Solo() { // a deferred trigger may change it at the commit
			tx.reread[name] = e
		} else {
			e.Value, e.Life = string(primary.exposed(after)), life(primary.Table, after)
			tx.fresh[name] = e
		}
	}

	if !primary.direct {
		tx.recordKey(primary, before, after)
	}
	for _, unique := range primary.Table.Unique {
		tx.recordKey(tx.indexes[unique], before, after)
	}
}

func (tx *Tx) recordKey(x *index, before, after schema.Row) {
	removed, added := x.Key(before), x.Key(after)
	// Under row security, any change may show the key to a role that has cached its absence.
	if removed == added && x.Table.Viewer == "" {
		return
	}
	clear(tx.aliases)
	if removed != "" {
		tx.outdated[x.name(removed)] = true
	}
	if added != "" {
		tx.outdated[x.name(added)] = true
		if !x.exact {
			tx.outdated[x.versionName] = true
		}
	}
}
