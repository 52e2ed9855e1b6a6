package sqlite

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"slices"
	"strings"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/schema"
)

// DescribeCollection implements schema.Catalog.
func (db *DB) DescribeCollection(ctx context.Context, m *schema.Mapping) ([]*schema.Column, error) {
	return db.selectRows(ctx, database.Selection{Mapping: m})
}

// Select implements database.DB.
func (db *DB) Select(ctx context.Context, s database.Selection) error {
	_, err := db.selectRows(ctx, s)
	return err
}

// SelectSQL implements database.DB.
func (*DB) SelectSQL(s database.Selection) string {
	query, _, _ := selectionSQL(s) // DescribeCollection has reported the error
	return query
}

// selectionSQL gives NULLs, which find nothing, for a key that is not of its columns' types.
func selectionSQL(s database.Selection) (query string, args []any, err error) {
	m, c, t := s.Mapping, s.Mapping.Collection, native(s.Mapping.Table)
	if c.Query != "" {
		statement, err := database.SQLite.Prepare(c)
		if err != nil {
			return "", nil, err
		}
		args, _ = statement.Arguments(s, func(p schema.Parameter, text string) (any, bool) {
			return native(p.Table).columns[p.Column.Name].appendSpellings(nil, schema.ValueOf(text))[0], true
		})
		if s.Limit == 0 {
			return statement.Limited(0), args, nil
		}
		return statement.SQL, args, nil
	}
	ref := func(c *schema.Column) string { return database.Quote(c.Name) }
	query = "SELECT " + database.List(c.Selected, ", ", func(_ int, c *schema.Column) string { return "+" + ref(c) }) +
		" FROM " + database.Quote(m.Table.Name) + database.Where(m.Index.Columns, func(i int, c *schema.Column) string {
		column, compared := t.columns[c.Name], ref(c)
		if args = column.appendSpellings(args, s.Key.At(i)); c.Exact && c.Kind == schema.Text {
			compared += " COLLATE BINARY" // as the index that makes it so
		}
		return compared + " IN (?" + strings.Repeat(", ?", column.spellings()-1) + ")"
	}) + s.OrderAndLimit(ref)
	return query, args, nil
}

func (db *DB) selectRows(ctx context.Context, s database.Selection) (columns []*schema.Column, err error) {
	query, args, err := selectionSQL(s)
	if err != nil {
		return nil, err
	}
	err = db.read(ctx, func(c *sqlx.Conn) error {
		if _, err := c.ExecContext(context.WithoutCancel(ctx), "PRAGMA query_only = ON"); err != nil {
			return err
		}
		defer allowWrites(c)
		results, err := c.QueryContext(ctx, query, args...)
		if err != nil {
			return err
		}
		defer func() { _ = results.Close() }()
		columns, err = s.Scan(results, selectOutputs)
		return err
	})
	// Inside another query, the second column of one name gets a suffix.
	for _, c := range columns {
		first, renamed := strings.CutSuffix(c.Name, ":1")
		if renamed && slices.ContainsFunc(columns, func(other *schema.Column) bool { return other.Name == first }) {
			c.Name = first
		}
	}
	return columns, err
}

func allowWrites(c *sqlx.Conn) {
	if _, err := c.ExecContext(context.Background(), "PRAGMA query_only = OFF"); err != nil {
		_ = c.Raw(func(any) error { return driver.ErrBadConn })
	}
}

var selectOutputs = database.Outputs{
	Decoder: func(t *schema.Table, c *schema.Column) database.Decoder { return native(t).columns[c.Name].decode },
	Result:  resultOutput,
}

// resultOutput spells a query's column as the table's that it comes from.
func resultOutput(t *sql.ColumnType) database.Output {
	c := typeOf(t.DatabaseTypeName())
	return database.Output{Column: &schema.Column{Name: t.Name(), Kind: c.kind}, Untyped: c.untyped, Decode: func(src any) string {
		switch at, parsed := src.(time.Time); { // by the driver
		case !parsed:
			return c.decode(src)
		case c.kind != schema.Time && at.Equal(at.Truncate(24*time.Hour)):
			return at.UTC().Format(time.DateOnly)
		default:
			return at.UTC().Format(time.RFC3339Nano)
		}
	}}
}
