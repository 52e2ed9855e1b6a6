package checkup

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/schema"
)

// Bind reports the mistakes that the catalog shows, and returns the other mappings.
func (r *Report) Bind(ctx context.Context, config *schema.Config, db database.DB) *schema.Schema {
	bound, mistakes := config.BindSound(ctx, db)
	for _, m := range mistakes {
		if m.Missing == nil {
			r.errorf("", "%s", m.Text)
		} else {
			r.errorf("", "%s, as with: %s;", m.Text, addIndexSQL(db.Dialect(), m.Missing))
		}
	}
	if mistakes != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		r.errorf("database", "reading the mapped tables' definitions takes longer than serve waits; map fewer tables in one file")
	}
	return bound
}

func addIndexSQL(d database.Dialect, missing *schema.MissingIndex) string {
	t, columns := missing.Table, missing.Columns
	if t.Primary == nil && d.AddsPrimaryKeys() {
		return fmt.Sprintf("ALTER TABLE %s ADD PRIMARY KEY (%s)", d.QuoteTable(t), d.QuoteAll(columns))
	}
	name := t.Name + "_" + strings.Join(columns, "_") + "_key"
	return fmt.Sprintf("CREATE UNIQUE INDEX %s ON %s (%s)", d.Quote(name), d.QuoteTable(t), d.QuoteAll(columns))
}
