package users

import (
	"context"
	"errors"
	"time"

	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/integration/history"
	"github.com/throughline/throughline/schema"
)

// An Outsider goes past the proxies.
type Outsider struct {
	db    database.DB
	table *schema.Table
}

// NewOutsider needs the table to be there.
func NewOutsider(ctx context.Context, db database.DB) (Outsider, error) {
	t, err := db.Describe(ctx, table)
	return Outsider{db, t}, err
}

func keyOf(op *history.Op) []schema.Row { return []schema.Row{schema.NewRow(number(op.Row))} }

// Read sets the Result and the Outcome of an Op of the kind Stored.
func (o Outsider) Read(ctx context.Context, op *history.Op) {
	rows, err := o.db.Load(ctx, o.table.Primary, keyOf(op))
	if err != nil {
		op.Outcome = history.Refused
		return
	}
	op.Result = decode(rows[0])
}

// Incr does so for an Incr, as Client.Write has it.
func (o Outsider) Incr(ctx context.Context, op *history.Op) {
	err := o.incr(ctx, op)
	if _, unknown := errors.AsType[*database.UnknownError](err); unknown {
		op.Outcome = history.Unknown
	} else if err != nil {
		op.Outcome = history.Refused
	}
}

func (o Outsider) incr(ctx context.Context, op *history.Op) error {
	tx, err := o.db.Begin(ctx, time.Second)
	if err != nil {
		return err
	}
	defer tx.Rollback()
	rows, err := tx.Lock(ctx, o.table.Primary, keyOf(op))
	if err != nil {
		return err
	}
	op.Result.Count = decode(rows[0]).Count + op.Arg.Count
	visits := number(op.Result.Count)
	if rows[0].Exists() {
		_, err = tx.Update(ctx, o.table, o.table.Columns[visitsColumn:], keyOf(op), []schema.Row{schema.NewRow(visits)})
	} else {
		row := schema.NewRow(number(op.Row), schema.ValueOf(""), schema.ValueOf(op.Arg.Email), visits)
		_, err = tx.Insert(ctx, o.table, o.table.Columns, []schema.Row{row})
	}
	if err != nil {
		return err
	}
	return tx.Commit(ctx)
}

// Over returns the same Outsider on another connection.
func (o Outsider) Over(db database.DB) Outsider { return Outsider{db, o.table} }
