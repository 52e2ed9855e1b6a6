package backend

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/schema"
)

// A Tx is the transaction that a Write runs in.
//
// It holds changes back so that those of many writes become one statement, and
// sends them as soon as anything could observe the difference.
type Tx struct {
	ctx   context.Context
	store *Store
	sql   database.Tx
	err   error // of a statement; it dooms the transaction

	bytes int // of the values written

	rows    map[string]*stagedRow // locked or known to be absent, by the name of their entry
	aliases map[string]*stagedRow // the same rows by other keys

	pending   []*stagedRow
	moved     bool          // a pending change adds or removes a key of some index
	unnamed   bool          // a pending insert does not know its primary key yet
	triggered *schema.Table // whose triggers a pending change may run
	cascaded  bool          // a pending change reaches other rows through a foreign key

	now      time.Time       // by which the current Write judges expiry
	touched  bool            // the current Write has changed something
	strong   bool            // it cascades into a strong table
	outdated map[string]bool // the entries and tables to fence
}

// A stagedRow is a row and the change to it that is not sent yet.
type stagedRow struct {
	index   *index     // the one that it was looked up in
	stored  schema.Row // as the database has it
	assumed bool       // stored is only its key; see blind.go
	change  change
	fields  []schema.Field // by Pos
}

type change uint8

const (
	unchanged change = iota
	update
	insert
	remove
)

func newTx(ctx context.Context, s *Store, sql database.Tx) *Tx {
	return &Tx{
		ctx: ctx, store: s, sql: sql, now: time.Now(),
		rows: map[string]*stagedRow{}, aliases: map[string]*stagedRow{}, outdated: map[string]bool{},
	}
}

// predictable reports whether the row's state is known without asking the database.
func (r *stagedRow) predictable() bool {
	return r.change == unchanged ||
		r.change == update && !slices.ContainsFunc(r.fields, func(f schema.Field) bool { return !f.Column.Plain })
}

// current returns a predictable row with its change.
func (r *stagedRow) current() schema.Row {
	if r.change == unchanged {
		return r.stored
	}
	values := r.stored.AppendValues(make([]schema.Value, 0, len(r.index.Table.Columns)))
	for _, f := range r.fields {
		values[f.Column.Pos] = f.Value
	}
	return schema.NewRow(values...)
}

func (tx *Tx) known(x *index) map[string]*stagedRow {
	if x.direct {
		return tx.rows
	}
	return tx.aliases
}

// find returns the key's row, locked and predictable.
func (tx *Tx) find(key schema.Key) (*stagedRow, error) {
	x := tx.store.indexes[key.Mapping.Index]
	name := x.appendName(make([]byte, 0, nameSize), key.ID)
	r := tx.known(x)[string(name)]
	triggered := tx.triggered != nil && tx.triggered != x.Table
	if triggered || tx.cascaded || tx.unnamed || tx.moved && !x.direct || r != nil && !r.predictable() {
		_ = tx.Flush() // see tx.err
		r = tx.known(x)[string(name)]
	}
	if r == nil && tx.err == nil {
		tx.err = tx.lock([]schema.Key{key})
		r = tx.known(x)[string(name)]
	}
	if tx.err != nil {
		return nil, tx.err
	}
	if tx.reap(r); !r.predictable() { // it has expired, or another key has changed it
		return tx.find(key)
	}
	return r, nil
}

// reap deletes a row that has expired, so that a write starts from nothing.
func (tx *Tx) reap(r *stagedRow) {
	if t := r.index.Table; t.Expiry != nil && r.change == unchanged && t.Expired(r.stored, tx.now) {
		tx.stage(r, remove, nil)
	}
}

// lock locks the keys' rows, with one statement for each index.
func (tx *Tx) lock(keys []schema.Key) error {
	byIndex := map[*index][]schema.Row{}
	for _, key := range keys {
		if key.Err == nil {
			x := tx.store.indexes[key.Mapping.Index]
			byIndex[x] = append(byIndex[x], schema.Row(key.ID))
		}
	}
	// All proxies take them in one order, which spares most deadlocks.
	byName := func(a, b *index) int { return cmp.Compare(a.aliasPrefix, b.aliasPrefix) }
	for _, x := range slices.SortedFunc(maps.Keys(byIndex), byName) {
		slices.Sort(byIndex[x])
		for ids := range slices.Chunk(slices.Compact(byIndex[x]), maxGroup) {
			rows, err := tx.sql.Lock(tx.ctx, x.Index, ids)
			if err != nil {
				return err
			}
			for i, row := range rows {
				r := &stagedRow{index: x, stored: row}
				if row.Exists() { // another index may have led to it already
					name := x.rowName(x.primary.Key(row))
					r = cmp.Or(tx.rows[name], r)
					tx.rows[name] = r
				}
				tx.known(x)[x.name(ids[i])] = r
				tx.reap(r)
			}
		}
	}
	return nil
}

// stage adds a change to a predictable row.
func (tx *Tx) stage(r *stagedRow, c change, fields []schema.Field) {
	if r.change == unchanged {
		tx.pending = append(tx.pending, r)
	}
	r.change = c
	for _, f := range fields {
		if tx.bytes += len(f.Value.Text); tx.bytes > maxWritten {
			tx.err = fmt.Errorf("a transaction cannot write more than %d MiB", maxWritten>>20)
		}
		i, found := slices.BinarySearchFunc(r.fields, f, func(a, b schema.Field) int { return a.Column.Pos - b.Column.Pos })
		if found {
			r.fields[i] = f
		} else {
			r.fields = slices.Insert(r.fields, i, f)
		}
	}

	table := r.index.Table
	sets := func(name string) bool {
		return slices.ContainsFunc(fields, func(f schema.Field) bool {
			return f.Column.Name == name && f.Value != r.stored.At(f.Column.Pos)
		})
	}
	tx.touched = true
	if table.Triggers {
		tx.triggered = table
	}
	tx.unnamed = tx.unnamed || c == insert && !r.index.direct
	// Generated columns and triggers move keys too.
	tx.moved = tx.moved || !r.predictable() && (c != update || len(table.Unique) > 0)
	for _, cascade := range table.Cascades {
		if c == remove && cascade.OnDelete || c == update && slices.ContainsFunc(cascade.OnUpdate, sets) {
			tx.cascaded = true
			for _, id := range cascade.Tables {
				tx.outdated[id] = true
				tx.strong = tx.strong || tx.store.strong[id]
			}
		}
	}
}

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
			tx.settleAssumed(r, stored[i])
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
	*r = stagedRow{index: primary, stored: after}
	tx.rows[name] = r

	if !primary.direct {
		tx.recordKey(primary, before, after)
	}
	for _, unique := range primary.Table.Unique {
		tx.recordKey(tx.store.indexes[unique], before, after)
	}
}

func (tx *Tx) recordKey(x *index, before, after schema.Row) {
	removed, added := x.Key(before), x.Key(after)
	if removed == added {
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
