package database

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/throughline/throughline/schema"
)

// Reject returns a refusal whose message names the columns.
func Reject(reason string, columns ...string) *RejectedError {
	switch len(columns) {
	case 0:
	case 1:
		reason = fmt.Sprintf("column %s: %s", columns[0], reason)
	default:
		reason = fmt.Sprintf("columns %s: %s", strings.Join(columns, ", "), reason)
	}
	return &RejectedError{Message: reason, Columns: columns}
}

// Unavailable marks cause as an ErrUnavailable.
func Unavailable(cause error) error {
	if errors.Is(cause, ErrUnavailable) {
		return cause
	}
	return fmt.Errorf("%w: %w", ErrUnavailable, cause)
}

// A statement can succeed and yet not do as it was told: a trigger may skip a
// row or move it, and a type may round its key. The functions below catch that.
// They take the rows that the statement returned, empty where it returned none,
// and cost a query only when those leave doubt or are stale, that is, may have
// been changed since by a trigger.

// ConfirmUpdate returns the rows as stored, if each is still under its key.
func ConfirmUpdate(ctx context.Context, tx Tx, table *schema.Table, keys, rows []schema.Row, stale bool) ([]schema.Row, error) {
	if slices.Contains(rows, "") {
		if table.Triggers {
			return nil, NotWritten(table)
		}
		return rows, nil // they were not there, and nothing can have moved the others
	}
	return confirm(ctx, tx, table.Primary, keys, rows, stale)
}

// ConfirmInsert returns the rows as stored, if each is under the key that it was given.
func ConfirmInsert(ctx context.Context, tx Tx, table *schema.Table, columns []*schema.Column, values, rows []schema.Row, stale bool) ([]schema.Row, error) {
	if len(rows) != len(values) || slices.Contains(rows, "") {
		return nil, NotWritten(table)
	}
	if index, keys := KeysOf(table, columns, values); index != nil {
		return confirm(ctx, tx, index, keys, rows, stale)
	}
	keys := make([]schema.Row, len(rows))
	for i, row := range rows {
		keys[i] = table.Primary.Key(row)
	}
	return confirm(ctx, tx, table.Primary, keys, rows, stale)
}

// KeysOf returns the first index in which each of values has a key, and those
// keys, or nil if there is none.
func KeysOf(table *schema.Table, columns []*schema.Column, values []schema.Row) (*schema.Index, []schema.Row) {
	keys := make([]schema.Row, len(values))
	for _, index := range table.Indexes() {
		if covers(columns, index) && project(keys, index, columns, values) {
			return index, keys
		}
	}
	return nil, nil
}

// project fills keys from values, and reports whether none has a NULL.
func project(keys []schema.Row, index *schema.Index, columns []*schema.Column, values []schema.Row) bool {
	parts := make([]schema.Value, len(index.Columns))
	for i, row := range values {
		for j, c := range index.Columns {
			parts[j] = row.At(slices.Index(columns, c))
			if !parts[j].Valid {
				return false
			}
		}
		keys[i] = schema.NewRow(parts...)
	}
	return true
}

func confirm(ctx context.Context, tx Tx, index *schema.Index, keys, rows []schema.Row, stale bool) ([]schema.Row, error) {
	primary := index.Table.Primary
	if slices.Contains(keys, "") {
		return nil, Reject("the primary key needs a value", Names(primary.Columns)...)
	}
	if !stale && slices.EqualFunc(keys, rows, func(key, row schema.Row) bool { return index.Key(row) == key }) {
		return rows, nil
	}
	stored, err := tx.Lock(ctx, index, keys)
	if err != nil {
		return nil, err
	}
	for i, row := range stored {
		if !row.Exists() || primary.Key(row) != primary.Key(rows[i]) {
			return nil, Moved(index)
		}
	}
	return stored, nil
}

// ConfirmDelete checks that the rows are gone, of which the statement counted
// deleted. A cascade may have taken the others.
func ConfirmDelete(ctx context.Context, tx Tx, table *schema.Table, keys []schema.Row, deleted int, stale bool) error {
	if !stale && deleted == len(keys) {
		return nil
	}
	left, err := tx.Lock(ctx, table.Primary, keys)
	if err == nil && slices.ContainsFunc(left, schema.Row.Exists) {
		return NotWritten(table)
	}
	return err
}

// NotWritten rejects a write that the database did not carry out.
func NotWritten(table *schema.Table) error {
	return Reject(fmt.Sprintf("table %s did not take the write: a trigger or policy skipped or removed the row", table.Name))
}

// Moved rejects a write whose row did not end up under its key in index.
func Moved(index *schema.Index) error {
	return Reject("the row would not be stored under this key: a trigger or the column's type changes it", Names(index.Columns)...)
}
