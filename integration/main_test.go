// Package integration tests the built binary against real servers and clients.
package integration

import (
	"testing"

	"github.com/throughline/throughline/integration/harness"
	"github.com/throughline/throughline/internal/testserver"
)

func TestMain(m *testing.M) { harness.Main(m) }

// shopTables reads the same in every dialect.
const shopTables = `
CREATE TABLE users (
	id     int PRIMARY KEY,
	name   text NOT NULL,
	email  varchar(99) UNIQUE,
	visits integer NOT NULL DEFAULT 0 CHECK (visits >= 0),
	secret text
);
INSERT INTO users VALUES (1, 'Ada', 'ada@example.com', 0, 'hidden'), (12, 'Alan', 'alan@example.com', 5, NULL)`

const shopMapping = `
mappings:
  - {key: "user:{id}", table: users, columns: [id, name, email, visits], on_delete: row}
  - {key: "user:{id}:name", table: users, value: name}
  - {key: "user:{id}:email", table: users, value: email, on_delete: clear}
  - {key: "user:{id}:visits", table: users, value: visits}
  - {key: "email:{email}", table: users, value: id, read_only: true}
`

const adaJSON = `{"id":1,"name":"Ada","email":"ada@example.com","visits":0}`

type newDatabase func(t testing.TB, statements ...string) *harness.Database

// onEachDatabase runs a test on Postgres, MySQL and SQLite.
func onEachDatabase(t *testing.T, test func(t *testing.T, create newDatabase)) {
	t.Run("postgres", func(t *testing.T) { test(t, harness.Postgres) })
	t.Run("mysql", func(t *testing.T) { test(t, harness.MySQL) })
	t.Run("sqlite", func(t *testing.T) { test(t, harness.SQLite) })
}

// onEachStack runs a test on the shop in each database, with and without Redis.
func onEachStack(t *testing.T, test func(*testing.T, *harness.Database, *harness.Proxy)) {
	onEachDatabase(t, func(t *testing.T, create newDatabase) {
		t.Run("redis", func(t *testing.T) {
			db := create(t, shopTables)
			test(t, db, harness.Serve(t, db.URL, testserver.StartRedis(t).URL, shopMapping))
		})
		t.Run("alone", func(t *testing.T) {
			db := create(t, shopTables)
			test(t, db, harness.Serve(t, db.URL, "", shopMapping))
		})
	})
}
