// Package policy tests write-behind, flash sales and preloading through the
// built binary, with real processes that are killed along the way.
package policy

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/throughline/throughline/integration/harness"
	"github.com/throughline/throughline/internal/testserver"
)

func TestMain(m *testing.M) { harness.Main(m) }

var tables = []string{
	"CREATE TABLE stock (id int PRIMARY KEY, units int NOT NULL, CONSTRAINT not_oversold CHECK (units >= 0))",
	"CREATE TABLE items (id int PRIMARY KEY, name varchar(40), n int NOT NULL DEFAULT 0, CONSTRAINT polite CHECK (name <> 'rude'))",
	"INSERT INTO items (id, name) VALUES (1, 'one'), (2, 'two'), (3, 'three')",
}

const volatile = "write_behind: {volatile: true}"

const mappings = `
mappings:
  - {key: "stock:{id}", table: stock, value: units, min: 0, write: behind}
  - {key: "shelf:{id}", table: stock, write: behind}
  - {key: "item:{id}", table: items, write: behind, on_delete: row}
`

// A shop is a database and a Redis, for proxies to share.
type shop struct {
	t     *testing.T
	db    *harness.Database
	redis *testserver.Redis
}

// newShop runs `install` in db, and starts a Redis with these arguments.
func newShop(t *testing.T, db *harness.Database, redisArgs ...string) shop {
	t.Helper()
	s := shop{t, db, testserver.StartRedis(t, redisArgs...)}
	s.run("install")
	return s
}

// onEachDatabase runs test in a new shop on each of the shared servers.
func onEachDatabase(t *testing.T, test func(*testing.T, shop)) {
	t.Run("postgres", func(t *testing.T) { test(t, newShop(t, harness.Postgres(t, tables...))) })
	t.Run("mysql", func(t *testing.T) { test(t, newShop(t, harness.MySQL(t, tables...))) })
}

// A server is a database server that a test may crash.
type server interface {
	Kill()
	Start()
}

// onOwnServers is onEachDatabase with servers, Redis too, that keep through a crash what they acknowledged.
func onOwnServers(t *testing.T, test func(*testing.T, shop, server)) {
	durable := []string{"--appendonly", "yes", "--appendfsync", "always"}
	t.Run("postgres", func(t *testing.T) {
		own := testserver.StartPostgres(t, "synchronous_commit=on")
		test(t, newShop(t, harness.PostgresOn(t, own, tables...), durable...), own)
	})
	t.Run("mysql", func(t *testing.T) {
		own := testserver.StartMySQL(t, "--innodb-flush-log-at-trx-commit=1")
		test(t, newShop(t, harness.MySQLOn(t, own, tables...), durable...), own)
	})
}

func (s shop) serve() *harness.Proxy {
	s.t.Helper()
	return harness.Serve(s.t, s.db.URL, s.redis.URL, volatile+mappings)
}

func (s shop) command(subcommand string) *exec.Cmd {
	cmd := harness.ServeCommand(s.t, volatile+mappings, "--database", s.db.URL, "--redis", s.redis.URL)
	cmd.Args = slices.Replace(cmd.Args, 1, 2, strings.Fields(subcommand)...)
	return cmd
}

// run returns the output of a subcommand that must succeed.
func (s shop) run(subcommand string) string {
	s.t.Helper()
	return harness.Succeed(s.t, s.command(subcommand))
}

// stall keeps writes in the queue until release, by taking the lock that every flush needs.
func (s shop) stall(c harness.Client) (release func()) {
	s.t.Helper()
	c.Expect("SET stock:9 1", "OK") // the first flush creates the row to lock
	c.Expect("CACHE SYNC", "OK")
	tx, err := s.db.BeginTx(s.t.Context(), nil)
	harness.Check(s.t, err)
	_, err = tx.Exec("DELETE FROM throughline_applied")
	harness.Check(s.t, err)
	return func() { harness.Check(s.t, tx.Rollback()) }
}

// await waits until the database is up and query selects want.
func (s shop) await(query, want string) {
	s.t.Helper()
	testserver.Eventually(s.t, query+" = "+want, func() bool {
		var got string
		return s.db.QueryRow(query).Scan(&got) == nil && got == want
	})
}

// sync waits for the queue, through a proxy that may still be reconnecting.
func (s shop) sync(c harness.Client) {
	s.t.Helper()
	testserver.Eventually(s.t, "CACHE SYNC", func() bool { return c.Reply("CACHE SYNC") == "OK" })
}
