package database

import (
	"context"

	"github.com/jmoiron/sqlx"

	"github.com/throughline/throughline/schema"
)

// Query is DB.Query on one connection, with the driver's errors.
func Query(ctx context.Context, c *sqlx.Conn, statement string, args []string) ([]schema.Row, error) {
	params := make([]any, len(args))
	for i, arg := range args {
		params[i] = arg
	}
	results, err := c.QueryContext(ctx, statement, params...)
	if err != nil {
		return nil, err
	}
	defer func() { _ = results.Close() }()
	names, err := results.Columns()
	if err != nil {
		return nil, err
	}
	values := make([]schema.Value, len(names))
	dest := make([]any, len(names))
	for i := range dest {
		dest[i] = &cell{&values[i], Decode}
	}
	var rows []schema.Row
	for results.Next() {
		if err := results.Scan(dest...); err != nil {
			return nil, err
		}
		rows = append(rows, schema.NewRow(values...))
	}
	return rows, results.Err()
}
