package survey

import (
	"context"
	"strings"
	"time"

	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/schema"
)

type sqlite struct{ database.DB }

func (sqlite) statements() statements {
	return statements{
		relations: `SELECT name, schema, name, CASE type WHEN 'view' THEN 'it is a view' WHEN 'virtual' THEN 'it is a virtual table'
	WHEN 'shadow' THEN 'it holds the data of a virtual table' ELSE '' END
FROM pragma_table_list WHERE schema = 'main' AND name NOT LIKE 'sqlite\_%' ESCAPE '\' ORDER BY 1`,
		// A primary key without an index is the rowid, which numbers itself.
		columns: `SELECT name, dflt_value IS NULL AND hidden = 0 AND
		CASE WHEN pk > 0 THEN EXISTS (SELECT 1 FROM pragma_index_list(?2, ?1) WHERE origin = 'pk') ELSE "notnull" END, 1, 1, 1
FROM pragma_table_xinfo(?2, ?1) ORDER BY cid`,
		leaders: `SELECT x.name FROM pragma_index_list(?2, ?1) l, pragma_index_info(l.name) x WHERE x.seqno = 0 AND NOT l.partial
UNION SELECT name FROM pragma_table_info(?2, ?1) WHERE pk = 1`,
		triggers: `SELECT name, 'main.' || tbl_name, sql FROM sqlite_schema WHERE type = 'trigger' ORDER BY 2, 1`,
	}
}

// fileLockLimit bounds the wait for SQLite's lock. Who has to wait for it may write.
const fileLockLimit = time.Second

// server tries a write of no rows.
func (db sqlite) server(ctx context.Context) (Server, error) {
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

func (db sqlite) foreignKeys(ctx context.Context) ([]database.ForeignKey, error) {
	return actingKeys(ctx, db, `SELECT 'main.' || p.name, 'main.' || c.name FROM sqlite_schema c, pragma_foreign_key_list(c.name) k
JOIN sqlite_schema p ON p.type = 'table' AND p.name = k."table" COLLATE NOCASE
WHERE c.type = 'table' AND (k.on_delete NOT IN ('NO ACTION', 'RESTRICT') OR k.on_update NOT IN ('NO ACTION', 'RESTRICT'))`)
}

// Whoever may write the file may do anything.

func (sqlite) completeAccess(context.Context, *schema.Table, *Access) error { return nil }
func (sqlite) mayCreateTables(context.Context) error                        { return nil }
func (sqlite) mayCreateTriggers(context.Context, []*schema.Table) error     { return nil }
