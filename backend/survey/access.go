package survey

import (
	"context"
	"slices"
	"strings"

	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/schema"
)

// A Privilege is one that columns have, as GRANT spells it.
type Privilege string

// The privileges of a column.
const (
	Select Privilege = "SELECT"
	Insert Privilege = "INSERT"
	Update Privilege = "UPDATE"
)

// Access is what the connected user can do with one table.
type Access struct {
	Required    []string // NOT NULL columns that an insert must be given
	Delete      bool
	NoSchema    bool // the user may not enter its schema, whatever else is granted
	RowSecurity bool // policies decide which rows this user sees
	View        bool // materialized
	// Sequences are the quoted names of those that the user cannot move past an id.
	Sequences []string

	granted map[Privilege][]string
}

// Each gives a column's name, whether it is required, and its three privileges.
var columnsSQL = byDialect{
	database.Postgres: `SELECT a.attname::text, (a.attnotnull OR t.typnotnull) AND NOT a.atthasdef AND a.attidentity = '' AND t.typdefault IS NULL,
	has_column_privilege(c.oid, a.attnum, 'SELECT'), has_column_privilege(c.oid, a.attnum, 'INSERT'), has_column_privilege(c.oid, a.attnum, 'UPDATE')
FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid JOIN pg_class c ON c.oid = a.attrelid JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE n.nspname = $1 AND c.relname = $2 AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum`,
	// An ENUM defaults to its first member.
	database.MySQL: `SELECT COLUMN_NAME, IS_NULLABLE = 'NO' AND COLUMN_DEFAULT IS NULL AND DATA_TYPE <> 'enum'
		AND EXTRA NOT LIKE '%auto_increment%' AND COALESCE(GENERATION_EXPRESSION, '') = '',
	PRIVILEGES LIKE '%select%', PRIVILEGES LIKE '%insert%', PRIVILEGES LIKE '%update%'
FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = ? AND TABLE_NAME = ? ORDER BY ORDINAL_POSITION`,
	// A primary key without an index is the rowid, which numbers itself.
	database.SQLite: `SELECT name, dflt_value IS NULL AND hidden = 0 AND
		CASE WHEN pk > 0 THEN EXISTS (SELECT 1 FROM pragma_index_list(?2, ?1) WHERE origin = 'pk') ELSE "notnull" END, 1, 1, 1
FROM pragma_table_xinfo(?2, ?1) ORDER BY cid`,
}

const (
	postgresTableSQL = `SELECT has_table_privilege(c.oid, 'DELETE'), NOT has_schema_privilege(n.oid, 'USAGE'), row_security_active(c.oid), c.relkind = 'm', c.oid::text
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE n.nspname = $1 AND c.relname = $2`
	// Only setval, which takes UPDATE, moves a sequence that sessions cache.
	sequencesSQL = `SELECT s.seqrelid::regclass::text,
	has_sequence_privilege(s.seqrelid, 'USAGE') AND (s.seqcache = 1 OR has_sequence_privilege(s.seqrelid, 'UPDATE'))
FROM pg_sequence s WHERE s.seqrelid = ANY(ARRAY(
	SELECT d.refobjid FROM pg_attrdef f JOIN pg_depend d ON d.classid = 'pg_attrdef'::regclass AND d.objid = f.oid WHERE f.adrelid = $1::oid
	UNION ALL SELECT objid FROM pg_depend WHERE refclassid = 'pg_class'::regclass AND refobjid = $1::oid AND classid = refclassid AND deptype = 'i'))
ORDER BY 1`
)

// AccessTo covers all of the table's columns, also those that Bind has dropped from t.
func AccessTo(ctx context.Context, db database.DB, t *schema.Table) (*Access, error) {
	rows, err := db.Query(ctx, columnsSQL[db.Dialect()], t.Namespace, t.Name)
	if err != nil {
		return nil, err
	}
	a := &Access{Delete: true, granted: map[Privilege][]string{}}
	for _, row := range rows {
		name := row.At(0).Text
		if truth(row.At(1)) {
			a.Required = append(a.Required, name)
		}
		for i, p := range []Privilege{Select, Insert, Update} {
			if truth(row.At(2 + i)) {
				a.granted[p] = append(a.granted[p], name)
			}
		}
	}
	switch d := db.Dialect(); d {
	case database.Postgres:
		err = a.askPostgres(ctx, db, t)
	case database.MySQL: // whose catalog leaves out what comes through roles
		_, err = db.Query(ctx, "EXPLAIN DELETE FROM "+Quoted(d, t)+" WHERE 0")
		a.Delete = err == nil || !strings.Contains(err.Error(), "denied")
		err = ctx.Err() // a server that takes no writes will not say
	}
	return a, err
}

func (a *Access) askPostgres(ctx context.Context, db database.DB, t *schema.Table) error {
	rows, err := db.Query(ctx, postgresTableSQL, t.Namespace, t.Name)
	if len(rows) == 0 {
		return err
	}
	a.Delete, a.NoSchema, a.RowSecurity, a.View = truth(rows[0].At(0)), truth(rows[0].At(1)), truth(rows[0].At(2)), truth(rows[0].At(3))
	rows, err = db.Query(ctx, sequencesSQL, rows[0].At(4).Text)
	for _, row := range rows {
		if !truth(row.At(1)) {
			a.Sequences = append(a.Sequences, row.At(0).Text)
		}
	}
	return err
}

// Any reports whether some column has the privilege.
func (a *Access) Any(p Privilege) bool { return len(a.granted[p]) > 0 }

// Lacks names those of the columns that do not have the privilege.
func (a *Access) Lacks(p Privilege, columns ...*schema.Column) (names []string) {
	for _, c := range columns {
		if !slices.Contains(a.granted[p], c.Name) && !slices.Contains(names, c.Name) && (p == Select || !c.Generated) {
			names = append(names, c.Name)
		}
	}
	return names
}

// Changeable returns the exposed columns that a write through key can update.
func Changeable(key *schema.Index, exposed []*schema.Column) []*schema.Column {
	return slices.DeleteFunc(slices.Clone(exposed), func(c *schema.Column) bool {
		return c.Generated || slices.Contains(key.Columns, c) || slices.Contains(key.Table.Primary.Columns, c)
	})
}
