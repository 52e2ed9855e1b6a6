package backend

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/throughline/throughline/backend/cache"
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

	indexes map[*schema.Index]*index
	pins    *pinning // set in place of sql for write-behind
	queued  bool     // it applies queued writes
	bytes   int      // of the values written

	rows    map[string]*stagedRow // locked or known to be absent, by the name of their entry
	aliases map[string]*stagedRow // the same rows by other keys

	pending   []*stagedRow
	moved     bool          // a pending change adds or removes a key of some index
	unnamed   bool          // a pending insert does not know its primary key yet
	triggered *schema.Table // whose triggers a pending change may run
	cascaded  bool          // a pending change reaches other rows through a foreign key

	now          time.Time // by which the current Write judges expiry
	touched      bool      // the current Write has changed something
	strong       bool      // it cascades into a strong table
	reachesQueue bool      // it cascades into a write-behind table

	// The rows to cache afterwards, by name: as they are, or by reading them.
	fresh, reread map[string]*cache.Entry
	outdated      map[string]bool // the entries and tables to fence
}

// A stagedRow is a row and the change to it that is not sent yet.
type stagedRow struct {
	index   *index     // the one that it was looked up in
	stored  schema.Row // as the database has it
	assumed bool       // stored is only its key; see blind.go
	change  change
	via     *schema.Mapping // whose Set began the change
	fields  []schema.Field  // by Pos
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
		ctx: ctx, store: s, sql: sql, indexes: s.indexes, now: time.Now(),
		fresh: map[string]*cache.Entry{}, reread: map[string]*cache.Entry{},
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
	x := tx.indexes[key.Mapping.Index]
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
	return r, tx.err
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
			x := tx.indexes[key.Mapping.Index]
			byIndex[x] = append(byIndex[x], schema.Row(key.ID))
		}
	}
	// All proxies take them in one order, which spares most deadlocks.
	byName := func(a, b *index) int { return cmp.Compare(a.aliasPrefix, b.aliasPrefix) }
	for _, x := range slices.SortedFunc(maps.Keys(byIndex), byName) {
		slices.Sort(byIndex[x])
		for ids := range slices.Chunk(slices.Compact(byIndex[x]), maxGroup) {
			rows, err := tx.lockRows(x, ids)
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
				if tx.pins == nil {
					tx.reap(r)
				}
			}
		}
	}
	return nil
}

func (tx *Tx) lockRows(x *index, ids []schema.Row) ([]schema.Row, error) {
	if tx.pins != nil {
		return tx.pins.rows(x, ids)
	}
	rows, err := tx.sql.Lock(tx.ctx, x.Index, ids)
	if err == nil && x.Table.Write == schema.Behind {
		// Even a write that changes nothing needs the fence, to learn of queued ones.
		for i, row := range rows {
			tx.Evict(x.key(ids[i]), row)
		}
	}
	return rows, err
}

// stage adds a change to a predictable row.
func (tx *Tx) stage(r *stagedRow, c change, fields []schema.Field) {
	tx.touched = true
	for _, f := range fields {
		if tx.bytes += len(f.Value.Text); tx.bytes > maxWritten {
			tx.err = fmt.Errorf("a transaction cannot write more than %d MiB", maxWritten>>20)
		}
	}
	if tx.pins != nil {
		if slices.ContainsFunc(fields, func(f schema.Field) bool { return tx.movesSequence(r, f) }) || tx.store.relatives[r.index.Table.ID()] != nil {
			tx.err = cmp.Or(tx.err, errDirect)
		}
		tx.err = cmp.Or(tx.err, tx.pins.stage(r, c, fields))
		return
	}
	if r.change == unchanged {
		tx.pending = append(tx.pending, r)
	}
	r.change = c
	for _, f := range fields {
		i, found := slices.BinarySearchFunc(r.fields, f, func(a, b schema.Field) int { return a.Column.Pos - b.Column.Pos })
		if found {
			r.fields[i] = f
		} else {
			r.fields = slices.Insert(r.fields, i, f)
		}
	}

	table := r.index.Table
	if table.Triggers {
		tx.triggered = table
	}
	tx.unnamed = tx.unnamed || c == insert && !r.index.direct
	// Generated columns and triggers move keys too.
	tx.moved = tx.moved || !r.predictable() && (c != update || len(table.Unique) > 0)
	for _, id := range append(cascades(r, c, fields), tx.store.relatives[table.ID()]...) {
		tx.cascaded, tx.outdated[id] = true, true
		if t := tx.store.byID[id]; t != nil {
			tx.strong, tx.reachesQueue = tx.strong || needsFence(t), tx.reachesQueue || t.Write == schema.Behind
		}
	}
}

// cascades returns the tables that a change reaches through foreign keys.
func cascades(r *stagedRow, c change, fields []schema.Field) (tables []string) {
	sets := func(name string) bool {
		return slices.ContainsFunc(fields, func(f schema.Field) bool {
			return f.Column.Name == name && f.Value != r.stored.At(f.Column.Pos)
		})
	}
	for _, cascade := range r.index.Table.Cascades {
		if c == remove && cascade.OnDelete || c == update && slices.ContainsFunc(cascade.OnUpdate, sets) {
			tables = append(tables, cascade.Tables...)
		}
	}
	return tables
}

// relativesIn leaves queries out, which depend on their tables' relatives by themselves.
func relativesIn(mappings []*schema.Mapping) map[string][]string {
	relatives := map[string][]string{}
	for _, m := range mappings {
		for _, id := range m.Table.Relatives {
			if (m.Collection == nil || m.Collection.Query == "") && !slices.Contains(relatives[id], m.Table.ID()) {
				relatives[id] = append(relatives[id], m.Table.ID())
			}
		}
	}
	return relatives
}
