// Package dbtest is the conformance suite that every database.DB passes.
package dbtest

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/schema"
)

// Null stands for NULL among the texts of a row.
const Null = "<null>"

// Row returns a row of texts.
func Row(texts ...string) schema.Row {
	values := make([]schema.Value, len(texts))
	for i, text := range texts {
		if text != Null {
			values[i] = schema.ValueOf(text)
		}
	}
	return schema.NewRow(values...)
}

// Keys returns a row for each text.
func Keys(texts ...string) []schema.Row {
	keys := make([]schema.Row, len(texts))
	for i, text := range texts {
		keys[i] = Row(text)
	}
	return keys
}

// Want fails the test unless got is the wanted rows.
func Want(t testing.TB, got []schema.Row, want ...schema.Row) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("got rows %q, want %q", got, want)
	}
}

// Check stops the test at an error.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Rejected fails the test unless err is a rejection that names these columns,
// and quotes no value that holds the word "secret".
func Rejected(t testing.TB, err error, columns ...string) database.RejectedError {
	t.Helper()
	e, ok := errors.AsType[*database.RejectedError](err)
	if !ok {
		t.Fatalf("got %v, want a rejection of %v", err, columns)
	}
	if !slices.Equal(e.Columns, columns) || !strings.Contains(e.Message, strings.Join(columns, ", ")) || strings.Contains(e.Message, "secret") {
		t.Errorf("got %q about %v, want a rejection of %v", e.Message, e.Columns, columns)
	}
	return *e
}

// A Table is a table under test.
type Table struct {
	*schema.Table
	DB database.DB
	t  testing.TB
}

// Describe returns a table that must exist.
func Describe(t testing.TB, db database.DB, name string) Table {
	t.Helper()
	table, err := db.Describe(t.Context(), name)
	if table == nil {
		t.Fatalf("describing %s: %v", name, err)
	}
	return Table{table, db, t}
}

// Named returns the columns in a comma-separated list.
func (x Table) Named(list string) (columns []*schema.Column) {
	for name := range strings.SplitSeq(list, ",") {
		columns = append(columns, x.Columns[slices.Index(database.Names(x.Columns), name)])
	}
	return columns
}

// Where lists the columns that pass a test.
func (x Table) Where(test func(*schema.Column) bool) string {
	passed := slices.DeleteFunc(slices.Clone(x.Columns), func(c *schema.Column) bool { return !test(c) })
	return strings.Join(database.Names(passed), ",")
}

// Load returns the rows with these primary keys.
func (x Table) Load(keys ...schema.Row) []schema.Row {
	x.t.Helper()
	rows, err := x.DB.Load(x.t.Context(), x.Primary, keys)
	Check(x.t, err)
	return rows
}

// Begin starts a transaction that ends with the test at the latest.
func (x Table) Begin() database.Tx {
	x.t.Helper()
	tx, err := x.DB.Begin(x.t.Context(), 10*time.Second)
	Check(x.t, err)
	x.t.Cleanup(tx.Rollback)
	return tx
}

func (x Table) commit(write func(context.Context, database.Tx) ([]schema.Row, error)) ([]schema.Row, error) {
	tx := x.Begin()
	defer tx.Rollback()
	rows, err := write(x.t.Context(), tx)
	if err != nil {
		return nil, err
	}
	return rows, tx.Commit(x.t.Context())
}

// Insert commits new rows.
func (x Table) Insert(columns string, values ...schema.Row) ([]schema.Row, error) {
	return x.commit(func(ctx context.Context, tx database.Tx) ([]schema.Row, error) {
		return tx.Insert(ctx, x.Table, x.Named(columns), values)
	})
}

// Update locks rows and commits a change to them.
func (x Table) Update(columns string, keys []schema.Row, values ...schema.Row) ([]schema.Row, error) {
	return x.commit(func(ctx context.Context, tx database.Tx) ([]schema.Row, error) {
		if _, err := tx.Lock(ctx, x.Primary, keys); err != nil {
			return nil, err
		}
		return tx.Update(ctx, x.Table, x.Named(columns), keys, values)
	})
}

// Delete commits the removal of rows.
func (x Table) Delete(keys ...schema.Row) error {
	_, err := x.commit(func(ctx context.Context, tx database.Tx) ([]schema.Row, error) {
		return nil, tx.Delete(ctx, x.Table, keys)
	})
	return err
}
