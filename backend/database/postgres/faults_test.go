package postgres_test

import (
	"context"
	"errors"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/backend/database/dbtest"
	"github.com/throughline/throughline/backend/database/postgres"
	"github.com/throughline/throughline/internal/testserver"
	"github.com/throughline/throughline/schema"
)

const counter = "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 0), (2, 0)"

func linked(t *testing.T, server *testserver.Postgres) (dbtest.Table, *testserver.Link) {
	link := testserver.NewLink(t, server.Addr)
	return dbtest.Describe(t, connect(t, via(t, server.NewDatabase(t, counter), link.Addr)), "t"), link
}

// pending returns a transaction that has set row id's n to 5.
func pending(t *testing.T, x dbtest.Table, id string) database.Tx {
	tx := x.Begin()
	_, err := tx.Update(t.Context(), x.Table, x.Named("n"), dbtest.Keys(id), dbtest.Keys("5"))
	dbtest.Check(t, err)
	return tx
}

func soon(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	t.Cleanup(cancel)
	return ctx
}

func unavailable(t *testing.T, err error) {
	t.Helper()
	if !errors.Is(err, database.ErrUnavailable) {
		t.Errorf("got %v, want ErrUnavailable", err)
	}
}

func unknown(t *testing.T, err error) *database.UnknownError {
	t.Helper()
	e, ok := errors.AsType[*database.UnknownError](err)
	if !ok {
		t.Fatalf("got %v, want an unknown outcome", err)
	}
	return e
}

func TestHungLink(t *testing.T) {
	x, link := linked(t, testserver.SharedPostgres(t))
	tx := x.Begin()
	x.Load(dbtest.Row("1"))
	link.Hang()
	for range 2 { // on a pooled connection, then on a new one
		_, err := x.DB.Load(soon(t), x.Primary, dbtest.Keys("1"))
		unavailable(t, err)
	}
	_, err := x.DB.Begin(soon(t), time.Second)
	unavailable(t, err)
	_, err = tx.Lock(soon(t), x.Primary, dbtest.Keys("1"))
	unavailable(t, err)
	link.Restore()
	dbtest.Want(t, x.Load(dbtest.Row("1")), dbtest.Row("1", "0"))
}

func TestCommitOutcomes(t *testing.T) {
	x, link := linked(t, testserver.SharedPostgres(t))
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	unavailable(t, pending(t, x, "1").Commit(ended))
	dbtest.Want(t, x.Load(dbtest.Row("1")), dbtest.Row("1", "0"))

	tx := pending(t, x, "1")
	link.DropReplyTo("COMMIT")
	lost := unknown(t, tx.Commit(t.Context()))
	testserver.Eventually(t, "the commit is over", func() bool { return lost.Over(t.Context()) })
	dbtest.Want(t, x.Load(dbtest.Row("1")), dbtest.Row("1", "5"))

	tx = pending(t, x, "2")
	_, release := link.Hold("COMMIT")
	late := unknown(t, tx.Commit(soon(t)))
	if late.Over(t.Context()) {
		t.Error("a commit that is still on its way is over")
	}
	release()
	testserver.Eventually(t, "the late commit is over", func() bool { return late.Over(t.Context()) })
}

func TestRestart(t *testing.T) {
	server := testserver.StartPostgres(t)
	x, _ := linked(t, server)
	tx, idle := pending(t, x, "1"), []database.Tx{x.Begin(), x.Begin(), x.Begin()}
	for _, tx := range idle {
		tx.Rollback()
	}
	server.Kill()
	lost := unknown(t, tx.Commit(t.Context()))
	server.Start()
	x.Begin().Rollback()
	dbtest.Want(t, x.Load(dbtest.Row("1")), dbtest.Row("1", "0"))
	if !lost.Over(t.Context()) {
		t.Error("a transaction outlived the server")
	}
}

func TestDeadlock(t *testing.T) {
	x := dbtest.Describe(t, open(t, counter), "t")
	results := make(chan error)
	for other, tx := range map[string]database.Tx{"2": pending(t, x, "1"), "1": pending(t, x, "2")} {
		go func() {
			_, err := tx.Lock(t.Context(), x.Primary, dbtest.Keys(other))
			results <- err
		}()
	}
	if err := errors.Join(<-results, <-results); !errors.Is(err, database.ErrConflict) {
		t.Errorf("got %v, want ErrConflict", err)
	}
}

func TestReadOnlyServerAndPlainUser(t *testing.T) {
	address := create(t, counter, `DO $$ BEGIN CREATE ROLE visitor LOGIN PASSWORD 'x'; EXCEPTION WHEN duplicate_object THEN END $$;
		GRANT ALL ON t TO visitor; ALTER ROLE visitor SET default_transaction_read_only = on`)
	u, _ := url.Parse(address)
	u.User = url.UserPassword("visitor", "x")
	x := dbtest.Describe(t, connect(t, u.String()), "t")
	if id := x.DB.ID(); id != connect(t, address).ID() || id == open(t).ID() {
		t.Errorf("%s does not name the database", id)
	}
	_, err := x.Update("n", dbtest.Keys("1"), dbtest.Row("1"))
	unavailable(t, err)
}

func TestMalformedURLHidesPassword(t *testing.T) {
	if _, err := postgres.Open(t.Context(), "postgres://u:secret%zz@127.0.0.1:1/d"); err == nil || strings.Contains(err.Error(), "secret") {
		t.Errorf("got %v", err)
	}
}

func TestDuplicateThatCannotBeNamedIsNoRefusal(t *testing.T) {
	x, link := linked(t, testserver.SharedPostgres(t))
	tx := x.Begin()
	held, release := link.Hold("WITH failed AS")
	defer release()
	go func() {
		<-held
		link.Cut()
	}()
	_, err := tx.Insert(t.Context(), x.Table, x.Columns, []schema.Row{dbtest.Row("1", "0")})
	unavailable(t, err)
}
