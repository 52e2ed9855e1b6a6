package mysql

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/schema"
)

const (
	erSyntax              = 1064
	erReadOnlyTransaction = 1792 // a write in a READ ONLY transaction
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
	statement, _ := selectionSQL(s) // DescribeCollection has reported the error
	return statement.SQL
}

func selectionSQL(s database.Selection) (statement database.Statement, err error) {
	m, c, t := s.Mapping, s.Mapping.Collection, native(s.Mapping.Table)
	if c.Query != "" {
		// Inside another query it would lose its order, so only a check puts it there.
		if statement, err = database.MySQL.Prepare(c); s.Limit == 0 {
			statement.SQL = statement.Limited(0)
		}
		return statement, err
	}
	statement.SQL = "SELECT " + database.List(c.Selected, ", ", func(_ int, c *schema.Column) string { return t.columns[c.Name].output }) +
		" FROM " + t.name + " t" + database.Where(m.Index.Columns, func(i int, c *schema.Column) string {
		column := t.columns[c.Name]
		statement.Parameters = append(statement.Parameters, slices.Repeat([]int{i}, strings.Count(column.input, "?"))...)
		return column.ref + " = " + column.input
	}) + s.OrderAndLimit(func(c *schema.Column) string { return t.columns[c.Name].ref })
	return statement, nil
}

func encodeParameter(p schema.Parameter, text string) (any, bool) {
	c := native(p.Table).columns[p.Column.Name]
	arg, ok := c.encode(text)
	return arg, ok && (c.rounds == nil || !c.rounds(text))
}

func (db *DB) selectRows(ctx context.Context, s database.Selection) (columns []*schema.Column, err error) {
	statement, err := selectionSQL(s)
	if err != nil {
		return nil, err
	}
	args, possible := statement.Arguments(s, encodeParameter)
	if !possible {
		return nil, nil
	}
	if deadline, ok := ctx.Deadline(); ok && db.mariaDB {
		statement.SQL = fmt.Sprintf("SET STATEMENT max_statement_time = %.3f FOR %s", max(time.Until(deadline).Seconds(), 0.001), statement.SQL)
	}
	c, err := db.beginReading(ctx)
	if err != nil {
		return nil, classify(err)
	}
	defer db.endReading(ctx, c)
	reading, abandon := context.WithCancel(ctx)
	defer abandon()
	results, err := c.QueryContext(reading, statement.SQL, args...)
	if err == nil {
		if columns, err = s.Scan(results, selectOutputs); results.Next() {
			abandon() // or closing would read all the rest
		}
		_ = results.Close()
	}
	switch n := numberOf(err); {
	case n == erReadOnlyTransaction:
		return nil, database.Reject("a collection's query must not write: " + err.Error())
	case n == erSyntax && len(args) > 0 && strings.Contains(err.Error(), "near 'NULL"): // which a check gives each parameter
		return nil, database.Reject("a :placeholder stands where MySQL takes only a constant, as after LIMIT or OFFSET; write a number there, and read a part with LRANGE")
	}
	return columns, classify(err)
}

// beginReading starts a transaction that cannot write. MySQL has no time limit
// for one statement of any form, so there the session gets it.
func (db *DB) beginReading(ctx context.Context) (*sqlx.Conn, error) {
	c, err := db.pool.Connx(ctx)
	if err != nil {
		return nil, err
	}
	_, err = c.ExecContext(ctx, "START TRANSACTION READ ONLY")
	if deadline, ok := ctx.Deadline(); ok && err == nil && !db.mariaDB {
		_, err = c.ExecContext(ctx, fmt.Sprint("SET max_execution_time = ", database.Millis(time.Until(deadline))))
	}
	if err != nil {
		db.endReading(ctx, c)
		return nil, err
	}
	return c, nil
}

// endReading keeps a connection out of the pool unless it is as before.
func (db *DB) endReading(ctx context.Context, c *sqlx.Conn) {
	_, err := c.ExecContext(ctx, "ROLLBACK")
	if err == nil && !db.mariaDB {
		_, err = c.ExecContext(ctx, "SET max_execution_time = DEFAULT")
	}
	if err != nil {
		_ = c.Raw(func(any) error { return driver.ErrBadConn })
	}
	_ = c.Close()
}

var selectOutputs = database.Outputs{
	Decoder: func(t *schema.Table, c *schema.Column) database.Decoder { return native(t).columns[c.Name].decode },
	Result:  resultOutput,
}

// resultOutput spells a query's column as a table's of the same type, but that a
// result does not tell a boolean from a number.
func resultOutput(t *sql.ColumnType) database.Output {
	o := database.Output{Column: &schema.Column{Name: t.Name()}, Decode: database.Decode}
	switch name := strings.ToLower(strings.TrimPrefix(t.DatabaseTypeName(), "UNSIGNED ")); {
	case intBits[name] != 0, name == "year", name == "decimal", name == "double", name == "float":
		o.Column.Kind = schema.Decimal
	case name == "datetime", name == "timestamp":
		o.Column.Kind, o.Decode = schema.Time, decodeTime
	case name == "json":
		o.Column.Kind = schema.JSON
	case strings.HasSuffix(name, "binary"), strings.HasSuffix(name, "blob"), name == "bit", name == "geometry":
		o.Column.Kind = schema.Bytes
	}
	return o
}
