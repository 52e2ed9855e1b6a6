package feed

import (
	"errors"
	"strings"
	"testing"

	"github.com/throughline/throughline/integration/harness"
	"github.com/throughline/throughline/internal/testserver"
)

// A backup or a promoted replica has older rows, and no event that says so.
func TestTriggersDistrustAServerThatHasStartedAnew(t *testing.T) {
	t.Parallel()
	goesBack := func(t *testing.T, db *harness.Database, kill, start func()) {
		s := newStack(t, feed{changes: "triggers"}, db, usersKeys).start()
		testserver.Eventually(t, "the feed vouches", func() bool { return strings.Contains(s.client.Reply("CACHE EXPLAIN name:1"), "vouched_by:feed") })
		s.cache("name:1", "Ada")
		tx, err := db.Begin()
		harness.Check(t, err)
		_, changing := tx.Exec("UPDATE users SET name = 'older' WHERE id = 1")
		_, hiding := tx.Exec("DELETE FROM throughline_outbox")
		harness.Check(t, errors.Join(changing, hiding, tx.Commit()))
		s.cache("name:1", "Ada")
		kill()
		start()
		s.await("name:1", "older")
	}
	t.Run("postgres", func(t *testing.T) {
		t.Parallel()
		server := testserver.StartPostgres(t, "synchronous_commit=on")
		goesBack(t, harness.PostgresOn(t, server, usersTable, usersRows), server.Kill, server.Start)
	})
	t.Run("mysql", func(t *testing.T) {
		t.Parallel()
		server := testserver.StartMySQL(t)
		goesBack(t, harness.MySQLOn(t, server, usersTable, usersRows), server.Kill, server.Start)
	})
}
