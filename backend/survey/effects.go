package survey

import (
	"context"
	"regexp"
	"strings"

	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/backend/install"
	"github.com/throughline/throughline/schema"
)

// Each gives the IDs of a parent and its child.
var cascadesSQL = byDialect{
	database.Postgres: `SELECT DISTINCT pn.nspname || '.' || p.relname, cn.nspname || '.' || c.relname FROM pg_constraint k
JOIN pg_class p ON p.oid = coalesce(pg_partition_root(k.confrelid), k.confrelid) JOIN pg_namespace pn ON pn.oid = p.relnamespace
JOIN pg_class c ON c.oid = coalesce(pg_partition_root(k.conrelid), k.conrelid) JOIN pg_namespace cn ON cn.oid = c.relnamespace
WHERE k.contype = 'f' AND (k.confdeltype NOT IN ('a', 'r') OR k.confupdtype NOT IN ('a', 'r'))`,
	database.MySQL: `SELECT CONCAT(UNIQUE_CONSTRAINT_SCHEMA, '.', REFERENCED_TABLE_NAME), CONCAT(CONSTRAINT_SCHEMA, '.', TABLE_NAME)
FROM information_schema.REFERENTIAL_CONSTRAINTS WHERE CONSTRAINT_SCHEMA` + mysqlSchemas + `
	AND (DELETE_RULE NOT IN ('RESTRICT', 'NO ACTION') OR UPDATE_RULE NOT IN ('RESTRICT', 'NO ACTION'))`,
	database.SQLite: `SELECT 'main.' || p.name, 'main.' || c.name FROM sqlite_schema c, pragma_foreign_key_list(c.name) k
JOIN sqlite_schema p ON p.type = 'table' AND p.name = k."table" COLLATE NOCASE
WHERE c.type = 'table' AND (k.on_delete NOT IN ('NO ACTION', 'RESTRICT') OR k.on_update NOT IN ('NO ACTION', 'RESTRICT'))`,
}

// Cascades returns for each table the set of those whose changes reach it
// through foreign keys, in any number of steps. All are named by their IDs.
func Cascades(ctx context.Context, db database.DB) (map[string]map[string]bool, error) {
	rows, err := db.Query(ctx, cascadesSQL[db.Dialect()])
	keys, parents := make([]database.ForeignKey, len(rows)), map[string]bool{}
	for i, row := range rows {
		keys[i] = database.ForeignKey{Parent: row.At(0).Text, Child: row.At(1).Text, OnDelete: true}
		parents[keys[i].Parent] = true
	}
	sources := map[string]map[string]bool{}
	for parent := range parents {
		for _, cascade := range database.Cascades(parent, keys) {
			for _, child := range cascade.Tables {
				if sources[child] == nil {
					sources[child] = map[string]bool{}
				}
				sources[child][parent] = true
			}
		}
	}
	return sources, err
}

// A Trigger is code that a write of a table runs; on Postgres, also a rule.
type Trigger struct {
	Name string
	On   string // a table's ID
	// Opaque is set if its code is hidden or calls other code, so that Writes may miss a table.
	Opaque bool

	targets map[string]bool // in lower case, without a schema
}

// Each gives a name, a table's ID and the code, if that can be read.
var triggersSQL = byDialect{
	database.Postgres: `SELECT DISTINCT g.tgname::text, n.nspname || '.' || c.relname,
	CASE l.lanname WHEN 'internal' THEN 'built in' WHEN 'c' THEN '' ELSE p.prosrc END
FROM pg_trigger g JOIN pg_class c ON c.oid = coalesce(pg_partition_root(g.tgrelid), g.tgrelid) JOIN pg_namespace n ON n.oid = c.relnamespace
JOIN pg_proc p ON p.oid = g.tgfoid JOIN pg_language l ON l.oid = p.prolang WHERE NOT g.tgisinternal AND g.tgenabled <> 'D' AND` + postgresSchemas + `
UNION ALL SELECT rulename::text, schemaname || '.' || tablename, definition FROM pg_rules WHERE schemaname <> 'pg_catalog' ORDER BY 2, 1`,
	database.MySQL: `SELECT TRIGGER_NAME, CONCAT(EVENT_OBJECT_SCHEMA, '.', EVENT_OBJECT_TABLE), ACTION_STATEMENT
FROM information_schema.TRIGGERS WHERE TRIGGER_SCHEMA` + mysqlSchemas + `ORDER BY 2, 1`,
	database.SQLite: `SELECT name, 'main.' || tbl_name, sql FROM sqlite_schema WHERE type = 'trigger' ORDER BY 2, 1`,
}

const identifier = "(?:\"[^\"]+\"|`[^`]+`|\\[[^]]+]|[\\pL\\pN_$]+)"

var (
	writeTarget = regexp.MustCompile(`(?i)\b(?:INTO|UPDATE(?:\s+OR\s+\w+)?|DELETE\s+FROM|TRUNCATE)\s+(?:(?:ONLY|IGNORE|LOW_PRIORITY|TABLE)\s+)*` +
		`(?:` + identifier + `\s*\.\s*)?(` + identifier + `)`)
	callsOut = regexp.MustCompile(`(?i)\b(?:EXECUTE|CALL|PERFORM)\b`)
)

// Triggers lists those that the user can see, but for the feed's.
func Triggers(ctx context.Context, db database.DB) (triggers []Trigger, err error) {
	rows, err := db.Query(ctx, triggersSQL[db.Dialect()])
	for _, row := range rows {
		code := row.At(2).Text
		t := Trigger{Name: row.At(0).Text, On: row.At(1).Text, Opaque: code == "" || callsOut.MatchString(code), targets: map[string]bool{}}
		for _, m := range writeTarget.FindAllStringSubmatch(code, -1) {
			t.targets[strings.ToLower(strings.Trim(m[1], "\"`[]"))] = true
		}
		if !strings.HasPrefix(t.Name, install.Prefix) {
			triggers = append(triggers, t)
		}
	}
	return triggers, err
}

// Writes reports whether the trigger's code has a statement that writes a table of this name.
func (t Trigger) Writes(table *schema.Table) bool { return t.targets[strings.ToLower(table.Name)] }
