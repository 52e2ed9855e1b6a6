package pglog

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/throughline/throughline/backend/catalog"
	"github.com/throughline/throughline/backend/changes"
	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/backend/database/postgres"
	"github.com/throughline/throughline/backend/install"
	"github.com/throughline/throughline/internal/testserver"
	"github.com/throughline/throughline/schema"
)

// A rig is a followed feed of the tables a and b and the materialized view m, and an
// application beside it.
type rig struct {
	*testing.T
	app  *sql.DB
	db   *counter
	feed *Feed

	mu     sync.Mutex
	events []string // "a" for a whole table, "a:1" for a row
}

// A counter counts the reads of the catalog, and the notes.
type counter struct {
	database.DB
	costly atomic.Int64
}

func (c *counter) Query(ctx context.Context, statement string, args ...string) ([]schema.Row, error) {
	if statement != momentSQL {
		c.costly.Add(1)
	}
	return c.DB.Query(ctx, statement, args...)
}

func newRig(t *testing.T, server *testserver.Postgres) *rig {
	r := &rig{T: t}
	url := server.NewDatabase(t, "CREATE TYPE mood AS ENUM ('sad')", "CREATE TABLE a (id int PRIMARY KEY, v int, moods mood[])",
		"CREATE TABLE b (id int PRIMARY KEY, v int) PARTITION BY LIST (id)", "INSERT INTO a VALUES (1, 0)",
		"CREATE MATERIALIZED VIEW m AS SELECT 1 AS id")
	db, err := postgres.Open(t.Context(), url)
	r.ok(err)
	r.db = &counter{DB: db}
	r.app, err = sql.Open("postgres", url)
	r.ok(err)
	r.feed = New(r.db, catalog.New(r.db), url, []*schema.Table{{Namespace: "public", Name: "a"}, {Namespace: "public", Name: "b"}, {Namespace: "public", Name: "m"}})
	r.feed.Log = slog.New(slog.DiscardHandler)
	statements, err := r.feed.Install(t.Context())
	r.ok(err)
	r.ok(install.Run(t.Context(), db, statements))
	if _, err := r.feed.Prove(t.Context()); !errors.Is(err, changes.ErrNotFollowing) {
		t.Errorf("a proof before following: %v", err)
	}

	done := make(chan error, 1)
	go func() { done <- r.feed.Follow(t.Context(), r.deliver) }()
	t.Cleanup(func() {
		if err := <-done; !errors.Is(err, context.Canceled) {
			t.Error(err)
		}
		r.ok(errors.Join(db.Close(), r.app.Close()))
	})
	testserver.Eventually(t, "the feed is followed", func() bool { return r.feed.current.Load() != nil || len(done) > 0 })
	r.proves("a b", "")
	return r
}

func (r *rig) ok(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) exec(statement string) {
	r.Helper()
	_, err := r.app.Exec(statement)
	r.ok(err)
}

func (r *rig) deliver(events []changes.Event) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, e := range events {
		name := strings.TrimPrefix(e.Table, "public.")
		if e.After != nil {
			name += ":" + e.After["id"].Text
		}
		r.events = append(r.events, name)
	}
	return nil
}

// prove returns the proved tables, as "a b".
func (r *rig) prove() string {
	r.Helper()
	tables, err := r.feed.Prove(r.Context())
	r.ok(err)
	slices.Sort(tables)
	return strings.ReplaceAll(strings.Join(tables, " "), "public.", "")
}

// proves checks one proof, and that the events came since the last check.
func (r *rig) proves(tables string, events ...string) {
	r.Helper()
	if got := r.prove(); got != tables {
		r.Errorf("proved %q, want %q", got, tables)
	}
	r.delivered(events...)
}

func (r *rig) delivered(events ...string) {
	r.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, e := range events {
		if !slices.Contains(r.events, e) {
			r.Errorf("delivered %q, without %q", r.events, e)
		}
	}
	r.events = nil
}

func (r *rig) warns(table string) {
	r.Helper()
	if err := r.feed.Warnings(r.Context()); err == nil || !strings.Contains(err.Error(), "table public."+table+" is held") {
		r.Errorf("no warning of %s in: %v", table, err)
	}
}

func (r *rig) settles(tables string) {
	r.Helper()
	testserver.Eventually(r, "a proof of "+tables, func() bool { return r.prove() == tables })
}

func TestProve(t *testing.T) {
	// Left alone, the server flushes an asynchronous commit only after 10 seconds.
	server := testserver.StartPostgres(t, "wal_level=logical", "synchronous_commit=off", "wal_writer_delay=10s", "autovacuum=off")

	t.Run("commits", func(t *testing.T) {
		r := newRig(t, server)
		for id := 2; id < 50; id++ {
			r.exec(fmt.Sprintf("INSERT INTO a VALUES (%d)", id))
			r.proves("a b", fmt.Sprint("a:", id))
		}
		testserver.Eventually(t, "an idle proof is one query", func() bool {
			before := r.db.costly.Load()
			r.proves("a b")
			return r.db.costly.Load() == before
		})
	})

	t.Run("DDL", func(t *testing.T) {
		r := newRig(t, server)
		for _, statement := range []string{
			"ALTER TABLE a ALTER v TYPE bigint USING v + 1", "ALTER TABLE a ADD w int DEFAULT 1", "TRUNCATE a",
			"ALTER TYPE mood RENAME VALUE 'sad' TO 'glad'", "ALTER TABLE a RENAME TO c; ALTER TABLE c RENAME TO a",
		} {
			r.exec(statement)
			r.proves("a b", "a")
		}
	})

	t.Run("blind spots", func(t *testing.T) {
		r := newRig(t, server)
		r.ok(r.feed.Check(t.Context()))
		r.warns("m")
		r.exec("CREATE FOREIGN DATA WRAPPER nowhere; CREATE SERVER far FOREIGN DATA WRAPPER nowhere")
		for _, c := range []struct{ blind, other, begin, end string }{
			{"a", "b", "CREATE TABLE child () INHERITS (a)", "ALTER TABLE child ADD PRIMARY KEY (id)"},
			{"a", "b", "CREATE FOREIGN TABLE remote () INHERITS (a) SERVER far", "DROP FOREIGN TABLE remote"},
			{"b", "a", "CREATE UNLOGGED TABLE part PARTITION OF b DEFAULT", "ALTER TABLE part SET LOGGED"},
			{"a", "b", "ALTER TABLE a REPLICA IDENTITY NOTHING", "ALTER TABLE a REPLICA IDENTITY DEFAULT"},
			{"a", "b", "ALTER PUBLICATION throughline_tables DROP TABLE ONLY a", "ALTER PUBLICATION throughline_tables ADD TABLE ONLY a"},
			{"a", "b", "ALTER TABLE a ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON a USING (v > extract(epoch FROM now()))", "DROP POLICY p ON a"},
		} {
			r.exec(c.begin)
			r.proves(c.other, c.blind)
			r.proves(c.other)
			r.warns(c.blind)
			r.exec(c.end)
			r.settles("a b")
			r.delivered(c.blind)
		}
		r.exec("INSERT INTO child VALUES (7); INSERT INTO b VALUES (8)")
		r.proves("a b", "a:7", "b:8")
	})

	t.Run("a table that joins while it is being written", func(t *testing.T) {
		r := newRig(t, server)
		r.exec("ALTER PUBLICATION throughline_tables DROP TABLE a; ALTER PUBLICATION throughline_changes DROP TABLE a")
		r.proves("b", "a")
		tx, err := r.app.Begin()
		r.ok(err)
		_, err = tx.Exec("UPDATE a SET v = 1")
		r.ok(err)
		r.exec("ALTER PUBLICATION throughline_tables ADD TABLE a; ALTER PUBLICATION throughline_changes ADD TABLE a")
		r.proves("b", "a")
		r.proves("b")
		r.ok(tx.Commit())
		r.proves("a b", "a")
	})
}
