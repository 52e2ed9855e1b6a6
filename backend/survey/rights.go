package survey

import (
	"context"
	"errors"

	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/schema"
)

// MayCreateTables returns why this user could not create and use helper tables, or nil.
func MayCreateTables(ctx context.Context, db database.DB) error {
	return dialectOf(db).mayCreateTables(ctx)
}

// MayCreateTriggers returns why this user could not put triggers on the tables, or nil.
func MayCreateTriggers(ctx context.Context, db database.DB, tables []*schema.Table) error {
	return dialectOf(db).mayCreateTriggers(ctx, tables)
}

// refusal runs a query that selects a reason, or no row.
func refusal(ctx context.Context, db database.DB, query string, args ...string) error {
	rows, err := db.Query(ctx, query, args...)
	if len(rows) == 0 {
		return err
	}
	return errors.New(rows[0].At(0).Text)
}
