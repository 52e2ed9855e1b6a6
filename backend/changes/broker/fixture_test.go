package broker

import (
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/throughline/throughline/backend/catalog"
	"github.com/throughline/throughline/backend/changes"
	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/backend/database/mysql"
	"github.com/throughline/throughline/backend/database/postgres"
	"github.com/throughline/throughline/backend/install"
	"github.com/throughline/throughline/backend/repair"
	"github.com/throughline/throughline/internal/testserver"
	"github.com/throughline/throughline/schema"
)

func TestMain(m *testing.M) { testserver.Main(m) }

// A rig is a database with a table of users, and a record of what is delivered.
type rig struct {
	*testing.T
	db      database.DB
	app     *sql.DB
	name    string // of the database
	letters *repair.Tables

	mu        sync.Mutex
	delivered map[string]int
}

func onPostgres(t *testing.T) *rig {
	url := testserver.SharedPostgres(t).NewDatabase(t)
	return newRig(t, postgres.Open, url, "postgres", url)
}

func onMySQL(t *testing.T, server *testserver.MySQL) *rig {
	url := server.NewDatabase(t)
	return newRig(t, mysql.Open, url, "mysql", testserver.MySQLSource(url))
}

func newRig(t *testing.T, open func(context.Context, string) (database.DB, error), url, driver, source string) *rig {
	r := &rig{T: t, delivered: map[string]int{}}
	r.name, _, _ = strings.Cut(url[strings.LastIndex(url, "/")+1:], "?")
	var err error
	r.app, err = sql.Open(driver, source)
	r.ok(err)
	r.db, err = open(t.Context(), url)
	r.ok(err)
	t.Cleanup(func() { r.db.Close(); r.app.Close() })
	r.exec("CREATE TABLE users (id bigint PRIMARY KEY, email varchar(40) UNIQUE, name varchar(40))")
	statements, err := repair.Part(r.db).Install(t.Context())
	r.ok(err)
	r.ok(install.Run(t.Context(), r.db, statements))
	r.letters, err = repair.Open(t.Context(), r.db)
	r.ok(err)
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

func (r *rig) feed(config schema.Broker) *Feed {
	f, err := New(config, r.db, catalog.New(r.db), nil, r.letters, slog.New(slog.NewTextHandler(r.Output(), nil)))
	r.ok(err)
	return f
}

// background runs work until the test ends or stop is called.
func (r *rig) background(work func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(r.Context())
	var done sync.WaitGroup
	done.Go(func() { work(ctx) })
	stop = func() { cancel(); done.Wait() }
	r.Cleanup(stop)
	return stop
}

func (r *rig) deliver(events []changes.Event) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, e := range events {
		r.delivered[r.show(e)]++
	}
	return nil
}

func (r *rig) count(event string) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.delivered[event]
}

func (r *rig) await(event string, times int) {
	r.Helper()
	testserver.Eventually(r, fmt.Sprint(times, " of ", event), func() bool { return r.count(event) >= times })
}

// show writes an event as "users -[id=1] +[id=2]", "users" or "everything".
func (r *rig) show(e changes.Event) string {
	_, text, named := strings.Cut(e.Table, ".")
	if !named {
		return "everything"
	}
	for i, image := range []changes.Image{e.Before, e.After} {
		if image == nil {
			continue
		}
		var fields []string
		for _, name := range slices.Sorted(maps.Keys(image)) {
			if v := image[name]; v.Valid {
				name += "=" + v.Text
			}
			fields = append(fields, name)
		}
		text += fmt.Sprintf(" %c%v", "-+"[i], fields)
	}
	return text
}

// event returns a message of Debezium's. source has more fields for its source.
func (r *rig) event(table, op, before, after, source string) string {
	return fmt.Sprintf(`{"before":%s,"after":%s,"source":{"ts_ms":1700000000000,"db":%q,"schema":"public","table":%q%s},"op":%q,"ts_ms":1700000000100}`,
		before, after, r.name, table, source, op)
}

func (r *rig) insert(id int, source string) string {
	return r.event("users", "c", "null", fmt.Sprintf(`{"id":%d}`, id), source)
}

func inserted(id int) string { return fmt.Sprintf("users +[id=%d]", id) }
