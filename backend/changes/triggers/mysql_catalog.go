package triggers

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/throughline/throughline/backend/database"
	mysqldb "github.com/throughline/throughline/backend/database/mysql"
	"github.com/throughline/throughline/schema"
)

// These give rows that begin with the ID of the table that they are about, or a
// trigger's with its name's prefix. Each takes a schema and ends in a table's name,
// so that the server opens no other tables.
const (
	mysqlColumnsSQL = `SELECT CONCAT(TABLE_SCHEMA, '.', TABLE_NAME), ORDINAL_POSITION, COLUMN_NAME, COLUMN_TYPE, COLLATION_NAME, GENERATION_EXPRESSION
		FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = ? AND TABLE_NAME`
	mysqlIndexesSQL = `SELECT CONCAT(TABLE_SCHEMA, '.', TABLE_NAME), INDEX_NAME, COLUMN_NAME
		FROM information_schema.STATISTICS WHERE NON_UNIQUE = 0 AND TABLE_SCHEMA = ? AND TABLE_NAME`
	mysqlTablesSQL = `SELECT CONCAT(TABLE_SCHEMA, '.', TABLE_NAME), UNIX_TIMESTAMP(CREATE_TIME)
		FROM information_schema.TABLES WHERE TABLE_SCHEMA = ? AND TABLE_NAME`
	mysqlTriggersSQL = `SELECT LEFT(TRIGGER_NAME, 25), TRIGGER_NAME, EVENT_OBJECT_TABLE, UNIX_TIMESTAMP(CREATED)
		FROM information_schema.TRIGGERS WHERE EVENT_OBJECT_SCHEMA = ? AND EVENT_OBJECT_TABLE`
)

var (
	errNoProcess = errors.New("a TRUNCATE cannot be seen; run: GRANT PROCESS ON *.* TO the proxy's user")
	errDefiner   = errors.New("the account that created its triggers is gone or may not write " + outboxTable + "; run `throughline install`")
)

// byDatabase returns the tables' own names.
func byDatabase(ids []string) map[string][]string {
	names := map[string][]string{}
	for _, id := range ids {
		namespace, name, _ := strings.Cut(id, ".")
		names[namespace] = append(names[namespace], name)
	}
	return names
}

// about runs each of those queries for these tables.
func (m mysql) about(ctx context.Context, ids []string, queries ...string) (all []schema.Row, err error) {
	for namespace, names := range byDatabase(ids) {
		for _, query := range queries {
			marks := " IN (?" + strings.Repeat(", ?", len(names)-1) + ")"
			rows, err := m.db.Query(ctx, query+marks, append([]string{namespace}, names...)...)
			if err != nil {
				return nil, err
			}
			all = append(all, rows...)
		}
	}
	return all, nil
}

// cascades returns, as text, the foreign keys by which a change may reach these tables, and
// all the tables on the way.
func (m mysql) cascades(ctx context.Context, ids []string) (keys, family []string, err error) {
	for len(ids) > 0 {
		family = append(family, ids...)
		parents := map[string]bool{}
		for namespace, names := range byDatabase(ids) {
			found, err := mysqldb.ForeignKeys(ctx, m.db, mysqldb.Scope{Database: namespace, Tables: names})
			if err != nil {
				return nil, nil, err
			}
			for _, k := range found {
				if !k.Acts() {
					continue
				}
				keys = append(keys, fmt.Sprint([]string{k.Child, k.Parent}, k.OnUpdate, k.OnDelete))
				if !slices.Contains(family, k.Parent) {
					parents[k.Parent] = true
				}
			}
		}
		ids = slices.Collect(maps.Keys(parents))
	}
	slices.Sort(keys)
	return keys, family, nil
}

func (m mysql) fingerprints(ctx context.Context, ids []string) (map[string]fingerprint, error) {
	home, _, err := m.outbox(ctx)
	if err != nil {
		return nil, err
	}
	outbox := home + "." + outboxTable
	keys, family, err := m.cascades(ctx, ids)
	if err != nil {
		return nil, err
	}
	triggers, err := m.about(ctx, family, mysqlTriggersSQL)
	if err != nil {
		return nil, err
	}
	tables, err := m.about(ctx, append(slices.Clip(ids), outbox), mysqlColumnsSQL, mysqlIndexesSQL, mysqlTablesSQL)
	if err != nil {
		return nil, err
	}
	files, err := m.files(ctx)
	if _, denied := errors.AsType[*database.RejectedError](err); err != nil && !denied {
		return nil, err
	}
	works, err := m.definerWorks(ctx)
	if err != nil {
		return nil, err
	}
	// This is the server's id and start time. One that has started anew may be a backup
	// or a replica that lacks commits.
	server, err := m.db.Query(ctx, "SELECT UUID_SHORT() >> 24")
	if err != nil {
		return nil, err
	}
	about := byFirst(append(tables, triggers...))
	stored := map[string]string{}
	slices.Sort(files)
	for _, file := range files {
		name, _, _ := strings.Cut(file.At(0).Text, "#") // a partition's name follows
		stored[fileKey(name)] += string(file)
	}
	shared := digest(fmt.Sprint(server, works, keys, about[outbox], stored[fileKey(outbox)]))
	prints := map[string]fingerprint{}
	for _, id := range ids {
		found := fingerprint{text: about[id] + about[namePrefix(id)] + stored[fileKey(id)] + shared}
		if !works {
			found.blind = errDefiner
		} else if stored[fileKey(id)] == "" {
			found.blind = errNoProcess
		}
		prints[id] = found
	}
	return prints, nil
}

// files returns InnoDB's tables with their numbers, which a TRUNCATE changes.
// It needs the PROCESS privilege.
func (m mysql) files(ctx context.Context) ([]schema.Row, error) {
	view, err := m.db.Query(ctx, "SELECT IF(VERSION() LIKE '%MariaDB%', 'INNODB_SYS_TABLES', 'INNODB_TABLES')")
	if err != nil {
		return nil, err
	}
	return m.db.Query(ctx, "SELECT NAME, TABLE_ID, SPACE FROM information_schema."+view[0].At(0).Text)
}

var escaped = regexp.MustCompile(`@[0-9a-f]{4}|@..|\W`)

// fileKey is the same for a table's ID and InnoDB's escaped name for it.
func fileKey(name string) string { return strings.ToLower(escaped.ReplaceAllString(name, "")) }
