package postgres

import (
	"context"
	"crypto/sha256"
	"fmt"

	"github.com/lib/pq"

	"github.com/throughline/throughline/backend/database"
)

// sessionSettings spells out the settings that a connection asks for. The server
// lists no custom ones, such as app.tenant, so only the client knows them all.
func sessionSettings(config pq.Config) string {
	return fmt.Sprintf("%q %q %q %q", config.Options, config.ApplicationName, config.TZ, config.Runtime)
}

// viewerSQL gives the roles, the settings that the server adds for them, and
// those that the table's policies name, which a pooler may have set.
const viewerSQL = `SELECT ROW(current_user, session_user,
	ARRAY(SELECT setconfig::text FROM pg_db_role_setting
		WHERE setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))
		AND setrole IN (0, (SELECT oid FROM pg_roles WHERE rolname = session_user)) ORDER BY setdatabase, setrole),
	ARRAY(SELECT current_setting(named[1], true)
		FROM pg_policy, regexp_matches(pg_get_expr(polqual, polrelid), 'current_setting\(.([\w.]+)', 'g') named
		WHERE polrelid = $1 ORDER BY named[1]))::text`

// viewer returns the Viewer of a table with row security. It is a hash, as a
// setting may hold a token.
func (db *DB) viewer(ctx context.Context, c conn, table uint32) (string, error) {
	var session string
	if err := c.GetContext(ctx, &session, viewerSQL, table); err != nil {
		return "", err
	}
	return fmt.Sprintf("%x", sha256.Sum256([]byte(session+db.settings))), nil
}

// Secured returns a text for each table that has row security, by ID, which changes with its policies.
func Secured(ctx context.Context, db database.DB) (map[string]string, error) {
	rows, err := db.Query(ctx, `SELECT n.nspname || '.' || c.relname, ARRAY(SELECT xmin FROM pg_policy WHERE polrelid = c.oid ORDER BY oid)::text`+
		fromTables+"AND c.relrowsecurity")
	policies := map[string]string{}
	for _, row := range rows {
		policies[row.At(0).Text] = row.At(1).Text
	}
	return policies, err
}
