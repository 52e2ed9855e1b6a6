package survey

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/schema"
)

// MayCreateTables returns why this user could not create and use helper tables, or nil.
func MayCreateTables(ctx context.Context, db database.DB) error {
	switch db.Dialect() {
	case database.Postgres:
		return refusal(ctx, db, `SELECT format('role %I lacks the CREATE privilege on its schema', current_user)
			WHERE has_schema_privilege(current_schema(), 'CREATE') IS NOT TRUE`)
	case database.MySQL:
		held, err := readGrants(ctx, db)
		if err != nil {
			return err
		}
		rows, err := db.Query(ctx, "SELECT DATABASE()")
		if err != nil {
			return err
		}
		for _, privilege := range []string{"CREATE", "SELECT", "INSERT", "UPDATE", "DELETE"} {
			if !held.allow(privilege, rows[0].At(0).Text, "*") {
				return fmt.Errorf("this user lacks the %s privilege on the database", privilege)
			}
		}
	}
	return nil
}

// MayCreateTriggers returns why this user could not put triggers on the tables, or nil.
func MayCreateTriggers(ctx context.Context, db database.DB, tables []*schema.Table) error {
	switch db.Dialect() {
	case database.Postgres:
		for _, t := range tables {
			if err := refusal(ctx, db, `SELECT format('role %I does not own table %s', current_user, oid::regclass)
				FROM pg_class WHERE oid = $1::text::regclass AND NOT pg_has_role(relowner, 'USAGE')`, Quoted(database.Postgres, t)); err != nil {
				return err
			}
		}
	case database.MySQL:
		held, err := readGrants(ctx, db)
		if err != nil {
			return err
		}
		for _, t := range tables {
			if !held.allow("TRIGGER", t.Namespace, t.Name) {
				return fmt.Errorf("this user lacks the TRIGGER privilege on %s", t.ID())
			}
		}
		if !held.allow("SUPER", "*", "*") {
			return refusal(ctx, db, `SELECT 'with a binary log, creating triggers needs SUPER or log_bin_trust_function_creators'
				FROM DUAL WHERE @@log_bin AND NOT @@log_bin_trust_function_creators`)
		}
	}
	return nil
}

// refusal runs a query that selects a reason, or no row.
func refusal(ctx context.Context, db database.DB, query string, args ...string) error {
	rows, err := db.Query(ctx, query, args...)
	if len(rows) == 0 {
		return err
	}
	return errors.New(rows[0].At(0).Text)
}

// A grant is a line of MySQL's SHOW GRANTS, which unlike the catalog includes
// what comes through roles. A name is * for all.
type grant struct {
	privileges      []string
	database, table string
}

type grants []grant

var grantLine = regexp.MustCompile("^GRANT (.+?) ON [`\"]?(.+?)[`\"]?\\.[`\"]?([^.]+?)[`\"]? TO ")

func readGrants(ctx context.Context, db database.DB) (held grants, err error) {
	rows, err := db.Query(ctx, "SHOW GRANTS")
	for _, row := range rows {
		if m := grantLine.FindStringSubmatch(row.At(0).Text); m != nil {
			held = append(held, grant{strings.Split(m[1], ", "), m[2], m[3]})
		}
	}
	return held, err
}

func (held grants) allow(privilege, database, table string) bool {
	return slices.ContainsFunc(held, func(g grant) bool {
		given := slices.Contains(g.privileges, privilege) || slices.Contains(g.privileges, "ALL PRIVILEGES")
		return given && g.covers(database) && (g.table == "*" || g.table == table)
	})
}

// wildcards turns a LIKE pattern into a regular expression, after regexp.QuoteMeta.
var wildcards = strings.NewReplacer(`\\_`, "_", `\\%`, "%", "_", ".", "%", ".*")

func (g grant) covers(database string) bool {
	if g.database == "*" || database == "*" {
		return g.database == "*"
	}
	matched, _ := regexp.MatchString("^"+wildcards.Replace(regexp.QuoteMeta(g.database))+"$", database) // a bad name matches nothing
	return matched
}
