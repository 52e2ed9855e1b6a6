// Package repair owns the work that waits in the database: a queue of
// invalidations, written with the writes that need them, and the dead letters
// that are left when work keeps failing. It knows nothing of Redis or mappings.
package repair

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/backend/install"
	"github.com/throughline/throughline/schema"
)

// lockWait bounds the wait for a row that another proxy is handling.
const lockWait = time.Second

// The places of the tables' columns. Times are Unix milliseconds.
const (
	itemID, itemEntries, itemTries, itemDue                   = 0, 1, 2, 3
	letterID, letterKind, letterSize, letterError, letterDied = 0, 1, 2, 3, 4
	partContent                                               = 1
)

func declare(db database.DB) [3]install.Table {
	return [...]install.Table{
		{
			DB: db, Name: install.Prefix + "repairs", Version: 1, Holds: "invalidations that have not reached Redis",
			Columns: "id {serial}, entries {bytes} NOT NULL, tries bigint NOT NULL, due bigint NOT NULL",
		},
		{
			DB: db, Name: install.Prefix + "dead_letters", Version: 1, Holds: "dead letters",
			Columns: "id {serial}, kind {name} NOT NULL, size bigint NOT NULL, error {text} NOT NULL, died bigint NOT NULL",
		},
		{
			DB: db, Name: install.Prefix + "dead_letter_parts", Version: 1,
			Columns: "part {name} NOT NULL PRIMARY KEY, content {bytes} NOT NULL",
		},
	}
}

// Part returns the tables, for installing.
func Part(db database.DB) (parts install.Parts) {
	for _, t := range declare(db) {
		parts = append(parts, t)
	}
	return parts
}

// Tables are the installed queue and dead letters. They are safe for concurrent use.
type Tables struct {
	db                    database.DB
	items, letters, parts *schema.Table
}

// Open returns the tables, or an error that wraps install.ErrMissing.
func Open(ctx context.Context, db database.DB) (*Tables, error) {
	var found [3]*schema.Table
	for i, t := range declare(db) {
		var err error
		if found[i], err = t.Describe(ctx); err != nil {
			return nil, err
		} else if found[i] == nil {
			return nil, fmt.Errorf("table %s is missing; %w", t.Name, install.ErrMissing)
		}
	}
	return &Tables{db, found[0], found[1], found[2]}, nil
}

func (t *Tables) transact(ctx context.Context, work func(database.Tx) error) error {
	tx, err := t.db.Begin(ctx, lockWait)
	if err != nil {
		return err
	}
	defer tx.Rollback()
	if err := work(tx); err != nil {
		return err
	}
	return tx.Commit(ctx)
}

func number[N int | int64](n N) schema.Value { return schema.ValueOf(strconv.FormatInt(int64(n), 10)) }

func numberAt(row schema.Row, pos int) int64 {
	n, _ := strconv.ParseInt(row.At(pos).Text, 10, 64) // the column is a bigint
	return n
}

func existing(rows []schema.Row) []schema.Row {
	return slices.DeleteFunc(rows, func(row schema.Row) bool { return !row.Exists() })
}

// namesFormat is the first value of a stored list of names.
const namesFormat = "names 1"

func encodeNames(names []string) schema.Value {
	values := append(make([]schema.Value, 0, 1+len(names)), schema.ValueOf(namesFormat))
	for _, name := range names {
		values = append(values, schema.ValueOf(name))
	}
	return schema.ValueOf(string(schema.NewRow(values...)))
}

// Names returns the cache entries in the payload of an Invalidation.
func Names(payload string) ([]string, error) {
	values := schema.Row(payload).AppendValues(nil)
	if len(values) < 2 || values[0].Text != namesFormat || slices.Contains(values, schema.Null) {
		return nil, errors.New("the list of entries is damaged, or from a newer Throughline")
	}
	names := make([]string, len(values)-1)
	for i, v := range values[1:] {
		names[i] = v.Text
	}
	return names, nil
}
