// Package survey reads what a database's catalog says beyond the shape of a
// table: what else is there, what this user may do, and what changes rows by
// itself. It serves people who set a proxy up, and changes nothing.
package survey

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/backend/install"
	"github.com/throughline/throughline/schema"
)

// byDialect holds one statement for each database.Dialect.
type byDialect [3]string

const (
	postgresSchemas = ` n.nspname !~ '^(pg_|information_schema$)' `
	mysqlSchemas    = ` NOT IN ('mysql', 'sys', 'information_schema', 'performance_schema') `
)

// truth reads a condition's result in any dialect.
func truth(v schema.Value) bool { return v.Text == "1" || v.Text == "true" || v.Text == "t" }

// Quoted returns t's name for a statement.
func Quoted(d database.Dialect, t *schema.Table) string {
	if d == database.SQLite {
		return d.Quote(t.Name)
	}
	return d.Quote(t.Namespace) + "." + d.Quote(t.Name)
}

// A Relation is anything that looks like a table to a user.
type Relation struct {
	Name  string // as a mapping file writes it
	ID    string // as schema.Table's
	Unfit string // why it is no table to map; empty if it may be one
}

var relationsSQL = byDialect{
	database.Postgres: `SELECT CASE WHEN pg_table_is_visible(c.oid) THEN '' ELSE n.nspname || '.' END || c.relname, n.nspname::text, c.relname::text,
	CASE WHEN c.relispartition THEN 'it is a partition of ' || pg_partition_root(c.oid)::text
		WHEN c.relkind = 'v' THEN 'it is a view' WHEN c.relkind = 'm' THEN 'it is a materialized view'
		WHEN c.relkind = 'f' THEN 'it is a foreign table' ELSE '' END
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND` + postgresSchemas + `ORDER BY NOT pg_table_is_visible(c.oid), 1`,
	database.MySQL: `SELECT TABLE_NAME, TABLE_SCHEMA, TABLE_NAME, IF(TABLE_TYPE = 'VIEW', 'it is a view', '')
FROM information_schema.TABLES WHERE TABLE_SCHEMA = DATABASE() AND TABLE_TYPE <> 'SEQUENCE' ORDER BY 1`,
	database.SQLite: `SELECT name, schema, name, CASE type WHEN 'view' THEN 'it is a view' WHEN 'virtual' THEN 'it is a virtual table'
	WHEN 'shadow' THEN 'it holds the data of a virtual table' ELSE '' END
FROM pragma_table_list WHERE schema = 'main' AND name NOT LIKE 'sqlite\_%' ESCAPE '\' ORDER BY 1`,
}

// Relations lists those of the URL's database.
func Relations(ctx context.Context, db database.DB) ([]Relation, error) {
	rows, err := db.Query(ctx, relationsSQL[db.Dialect()])
	relations := make([]Relation, len(rows))
	for i, row := range rows {
		relations[i] = Relation{Name: row.At(0).Text, ID: row.At(1).Text + "." + row.At(2).Text, Unfit: row.At(3).Text}
		if strings.HasPrefix(row.At(2).Text, install.Prefix) {
			relations[i].Unfit = "it is Throughline's own"
		}
	}
	return relations, err
}

// A Server says whether the database as a whole takes writes.
type Server struct {
	Refusal, Fix string // why it takes none; empty if it does
	Standby      bool
}

// fileLockLimit bounds the wait for SQLite's lock. Who has to wait for it may write.
const fileLockLimit = time.Second

// OfServer asks the server that db leads to.
func OfServer(ctx context.Context, db database.DB) (Server, error) {
	if db.Dialect() == database.SQLite {
		return ofFile(ctx, db)
	}
	rows, err := db.Query(ctx, byDialect{
		database.Postgres: `SELECT pg_is_in_recovery(), current_setting('transaction_read_only')::bool, false`,
		database.MySQL:    `SELECT false, @@global.read_only NOT IN ('0', 'OFF'), @@log_bin AND @@binlog_format = 'STATEMENT'`,
	}[db.Dialect()])
	switch {
	case err != nil:
		return Server{}, err
	case truth(rows[0].At(0)):
		return Server{"the server is a read-only standby", "put the primary's URL in database, and this one in replicas", true}, nil
	case truth(rows[0].At(1)):
		return Server{Refusal: "the server is read-only", Fix: "connect to the primary, or turn off " +
			byDialect{database.Postgres: "default_transaction_read_only", database.MySQL: "read_only"}[db.Dialect()]}, nil
	case truth(rows[0].At(2)):
		return Server{Refusal: "the server refuses the proxy's writes under binlog_format = STATEMENT", Fix: "run: SET GLOBAL binlog_format = 'ROW'"}, nil
	}
	return Server{}, nil
}

// ofFile tries a write of no rows.
func ofFile(ctx context.Context, db database.DB) (Server, error) {
	names, err := db.Tables(ctx)
	if len(names) == 0 {
		return Server{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, fileLockLimit)
	defer cancel()
	if _, err := db.Query(ctx, "DELETE FROM "+database.Quote(names[0])+" WHERE 0"); err != nil && strings.Contains(err.Error(), "readonly") {
		return Server{Refusal: "the SQLite file is read-only", Fix: "let this user write the file and its folder"}, nil
	}
	return Server{}, nil
}

var leadersSQL = byDialect{
	database.Postgres: `SELECT a.attname::text FROM pg_index i JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = i.indkey[0]
JOIN pg_class c ON c.oid = i.indrelid JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE n.nspname = $1 AND c.relname = $2 AND i.indisvalid AND i.indpred IS NULL`,
	database.MySQL: `SELECT COLUMN_NAME FROM information_schema.STATISTICS WHERE TABLE_SCHEMA = ? AND TABLE_NAME = ? AND SEQ_IN_INDEX = 1`,
	database.SQLite: `SELECT x.name FROM pragma_index_list(?2, ?1) l, pragma_index_info(l.name) x WHERE x.seqno = 0 AND NOT l.partial
UNION SELECT name FROM pragma_table_info(?2, ?1) WHERE pk = 1`,
}

// Indexed reports whether any index of t, unique or not, begins with one of the columns.
func Indexed(ctx context.Context, db database.DB, t *schema.Table, columns []string) (bool, error) {
	rows, err := db.Query(ctx, leadersSQL[db.Dialect()], t.Namespace, t.Name)
	return slices.ContainsFunc(rows, func(row schema.Row) bool { return slices.Contains(columns, row.At(0).Text) }), err
}
