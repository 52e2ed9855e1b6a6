package survey

import (
	"context"

	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/schema"
)

type postgres struct{ database.DB }

const postgresSchemas = ` n.nspname !~ '^(pg_|information_schema$)' `

func (postgres) statements() statements {
	return statements{
		relations: `SELECT CASE WHEN pg_table_is_visible(c.oid) THEN '' ELSE n.nspname || '.' END || c.relname, n.nspname::text, c.relname::text,
	CASE WHEN c.relispartition THEN 'it is a partition of ' || pg_partition_root(c.oid)::text
		WHEN c.relkind = 'v' THEN 'it is a view' WHEN c.relkind = 'm' THEN 'it is a materialized view'
		WHEN c.relkind = 'f' THEN 'it is a foreign table' ELSE '' END
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND` + postgresSchemas + `ORDER BY NOT pg_table_is_visible(c.oid), 1`,
		columns: `SELECT a.attname::text, (a.attnotnull OR t.typnotnull) AND NOT a.atthasdef AND a.attidentity = '' AND t.typdefault IS NULL,
	has_column_privilege(c.oid, a.attnum, 'SELECT'), has_column_privilege(c.oid, a.attnum, 'INSERT'), has_column_privilege(c.oid, a.attnum, 'UPDATE')
FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid JOIN pg_class c ON c.oid = a.attrelid JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE n.nspname = $1 AND c.relname = $2 AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum`,
		leaders: `SELECT a.attname::text FROM pg_index i JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = i.indkey[0]
JOIN pg_class c ON c.oid = i.indrelid JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE n.nspname = $1 AND c.relname = $2 AND i.indisvalid AND i.indpred IS NULL`,
		triggers: `SELECT DISTINCT g.tgname::text, n.nspname || '.' || c.relname,
	CASE l.lanname WHEN 'internal' THEN 'built in' WHEN 'c' THEN '' ELSE p.prosrc END
FROM pg_trigger g JOIN pg_class c ON c.oid = coalesce(pg_partition_root(g.tgrelid), g.tgrelid) JOIN pg_namespace n ON n.oid = c.relnamespace
JOIN pg_proc p ON p.oid = g.tgfoid JOIN pg_language l ON l.oid = p.prolang WHERE NOT g.tgisinternal AND g.tgenabled <> 'D' AND` + postgresSchemas + `
UNION ALL SELECT rulename::text, schemaname || '.' || tablename, definition FROM pg_rules WHERE schemaname <> 'pg_catalog' ORDER BY 2, 1`,
	}
}

func (db postgres) server(ctx context.Context) (Server, error) {
	rows, err := db.Query(ctx, `SELECT pg_is_in_recovery(), current_setting('transaction_read_only')::bool`)
	switch {
	case err != nil:
		return Server{}, err
	case truth(rows[0].At(0)):
		return Server{"the server is a read-only standby", "put the primary's URL in database, and this one in replicas", true}, nil
	case truth(rows[0].At(1)):
		return readOnly("default_transaction_read_only"), nil
	}
	return Server{}, nil
}

func (db postgres) foreignKeys(ctx context.Context) ([]database.ForeignKey, error) {
	return actingKeys(ctx, db, `SELECT DISTINCT pn.nspname || '.' || p.relname, cn.nspname || '.' || c.relname FROM pg_constraint k
JOIN pg_class p ON p.oid = coalesce(pg_partition_root(k.confrelid), k.confrelid) JOIN pg_namespace pn ON pn.oid = p.relnamespace
JOIN pg_class c ON c.oid = coalesce(pg_partition_root(k.conrelid), k.conrelid) JOIN pg_namespace cn ON cn.oid = c.relnamespace
WHERE k.contype = 'f' AND (k.confdeltype NOT IN ('a', 'r') OR k.confupdtype NOT IN ('a', 'r'))`)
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

func (db postgres) completeAccess(ctx context.Context, t *schema.Table, a *Access) error {
	rows, err := db.Query(ctx, postgresTableSQL, t.Namespace, t.Name)
	if len(rows) == 0 {
		return err
	}
	a.Delete = truth(rows[0].At(0))
	a.NoSchema = truth(rows[0].At(1))
	a.RowSecurity = truth(rows[0].At(2))
	a.View = truth(rows[0].At(3))
	rows, err = db.Query(ctx, sequencesSQL, rows[0].At(4).Text)
	for _, row := range rows {
		if !truth(row.At(1)) {
			a.Sequences = append(a.Sequences, row.At(0).Text)
		}
	}
	return err
}

func (db postgres) mayCreateTables(ctx context.Context) error {
	return refusal(ctx, db, `SELECT format('role %I lacks the CREATE privilege on its schema', current_user)
			WHERE has_schema_privilege(current_schema(), 'CREATE') IS NOT TRUE`)
}

func (db postgres) mayCreateTriggers(ctx context.Context, tables []*schema.Table) error {
	for _, t := range tables {
		if err := refusal(ctx, db, `SELECT format('role %I does not own table %s', current_user, oid::regclass)
				FROM pg_class WHERE oid = $1::text::regclass AND NOT pg_has_role(relowner, 'USAGE')`, database.Postgres.QuoteTable(t)); err != nil {
			return err
		}
	}
	return nil
}
