package backend

import (
	"cmp"
	"slices"

	"github.com/throughline/throughline/schema"
)

// A plain SET does not need the row that it overwrites. When a whole group is
// like that, its rows are assumed to exist instead of being locked first, which
// saves a statement. The UPDATE then tells which of them to insert.

func canAssume(w *Write) bool {
	return w.Blind && !slices.ContainsFunc(w.Keys, func(key schema.Key) bool {
		return !overwritable(key) || !key.Mapping.Value.Plain || key.Mapping.Table.Triggers || writesBehind(key)
	})
}

// overwritable reports whether the proxy has no rule that needs the key's old row.
func overwritable(key schema.Key) bool {
	m := key.Mapping
	return key.Err == nil && m.Index == m.Table.Primary && m.Index.Exact() && m.Table.Expiry == nil &&
		m.Value != nil && m.Value.Bounds == schema.Bounds{} && m.Table.Groups == nil
}

// assume takes the place of lock.
func (tx *Tx) assume(keys []schema.Key) {
	for _, key := range keys {
		x, id := tx.indexes[key.Mapping.Index], schema.Row(key.ID)
		tx.rows[x.name(id)] = &stagedRow{index: x, stored: x.bareRow(id), assumed: true}
	}
}

// bareRow returns a row that has only this key.
func (x *index) bareRow(key schema.Row) schema.Row {
	values := make([]schema.Value, len(x.Table.Columns))
	for i, c := range x.Columns {
		values[c.Pos] = key.At(i)
	}
	return schema.NewRow(values...)
}

// byKey orders assumed rows as Lock would for the usual keys, since the UPDATE locks them.
func byKey(a, b *stagedRow) int { return cmp.Compare(a.stored, b.stored) }

// settleAssumed takes what the UPDATE returned for an assumed row.
func (tx *Tx) settleAssumed(r *stagedRow, after schema.Row) error {
	if after.Exists() {
		r.stored = after // no key has moved
		tx.record(r, after)
		return nil
	}
	if err := r.via.RefuseInsert(); err != nil {
		return err
	}
	fields := r.fields
	for _, c := range r.index.Columns {
		fields = append(fields, schema.Field{Column: c, Value: r.stored.At(c.Pos)})
	}
	*r = stagedRow{index: r.index}
	tx.stage(r, insert, fields)
	return nil
}
