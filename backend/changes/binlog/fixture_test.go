package binlog

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/throughline/throughline/backend/catalog"
	"github.com/throughline/throughline/backend/changes"
	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/backend/database/mysql"
	"github.com/throughline/throughline/internal/testserver"
)

func TestMain(m *testing.M) { testserver.Main(m) }

const (
	users   = "CREATE TABLE users (id int PRIMARY KEY, name text, n int UNIQUE)"
	timeout = 30 * time.Second
)

type fixture struct {
	*testing.T
	url, database string
	db            database.DB
	app           *sql.DB // one connection
	mariadb       bool
	events        chan changes.Event
	stop          func()
	ends          int
	cache         string
	catalog       *catalog.Catalog // of the next feed; a new one, if nil
	followed      *Feed
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func open(t *testing.T, url string) database.DB {
	db := must(mysql.Open(t.Context(), url))
	t.Cleanup(func() { _ = db.Close() })
	return db
}

func setUp(t *testing.T, server *testserver.MySQL, statements ...string) *fixture {
	f := &fixture{T: t, cache: "shared", url: server.NewDatabase(t, append(statements, "CREATE TABLE the_end (id int PRIMARY KEY)")...)}
	f.db = open(t, f.url)
	f.app = must(sql.Open("mysql", testserver.MySQLSource(f.url)))
	t.Cleanup(func() { _ = f.app.Close() })
	f.app.SetMaxOpenConns(1)
	f.database = f.value("SELECT DATABASE()")
	f.mariadb = strings.Contains(f.value("SELECT VERSION()"), "MariaDB")
	f.exec(must(f.feed().Install(t.Context()))...)
	return f
}

func (f *fixture) feed() *Feed {
	feed := New(f.db, cmp.Or(f.catalog, catalog.New(f.db)), f.url, nil)
	feed.Cache = f.cache
	return feed
}

func (f *fixture) pick(mariadb, mysql string) string {
	if f.mariadb {
		return mariadb
	}
	return mysql
}

func (f *fixture) exec(statements ...string) {
	f.Helper()
	for _, s := range statements {
		if _, err := f.app.Exec(s); err != nil {
			f.Fatalf("%s: %v", s, err)
		}
	}
}

func (f *fixture) value(query string) string {
	return must(f.db.Query(f.Context(), query))[0].At(0).Text
}

func (f *fixture) until(what string, holds func() bool) {
	f.Helper()
	for began := time.Now(); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Since(began) > timeout {
			f.Fatalf("gave up waiting until %s", what)
		}
	}
}

// follow returns once it follows the feed. Like a proxy, it tries until stopped.
func (f *fixture) follow() {
	f.Helper()
	ctx, cancel := context.WithCancel(f.Context())
	events := make(chan changes.Event, 100_000)
	following := make(chan struct{}, 100)
	stopped := make(chan struct{})
	feed := f.feed()
	f.followed = feed
	go func() {
		defer close(stopped)
		for last := ""; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
			err := feed.Follow(ctx, func(batch []changes.Event) error {
				if batch == nil {
					following <- struct{}{}
				}
				for _, e := range batch {
					events <- e
				}
				return nil
			})
			if ctx.Err() == nil && err.Error() != last {
				last = err.Error()
				f.Log(err)
			}
		}
	}()
	f.events = events
	f.stop = func() { cancel(); <-stopped }
	f.Cleanup(f.stop)
	f.until("the feed is followed", func() bool { return len(following) > 0 })
}

// start follows a feed that has no position yet.
func (f *fixture) start() *fixture {
	f.Helper()
	f.follow()
	f.expect("all")
	return f
}

func (f *fixture) next() changes.Event {
	f.Helper()
	select {
	case e := <-f.events:
		return e
	case <-time.After(timeout):
		f.Fatal("no event came")
		return changes.Event{}
	}
}

// drain returns the events of all that has been written.
func (f *fixture) drain() (events []changes.Event) {
	f.Helper()
	// A batch has its whole tables last, so it takes a second batch to be sure.
	for range 2 {
		f.ends++
		must(f.db.Query(f.Context(), fmt.Sprintf("INSERT INTO the_end VALUES (%d)", f.ends)))
		for e := f.next(); e.Table != f.database+".the_end" || e.After["id"].Text != fmt.Sprint(f.ends); e = f.next() {
			if e.Table != f.database+".the_end" {
				events = append(events, e)
			}
		}
	}
	return events
}

// expect compares the set of events, as in "users 1>2", "users" or "all".
func (f *fixture) expect(want ...string) {
	f.Helper()
	var got []string
	for _, e := range f.drain() {
		text := strings.TrimPrefix(e.Table, f.database+".")
		if e.Table == "" {
			text = "all"
		} else if e.Before != nil || e.After != nil {
			text += " " + e.Before["id"].Text + ">" + e.After["id"].Text
		}
		got = append(got, text)
	}
	slices.Sort(got)
	slices.Sort(want)
	got = slices.Compact(got)
	if !slices.Equal(got, want) {
		f.Fatalf("got events %q, want %q", got, want)
	}
}

// settle waits until the saved position is past all but the feed's own writes.
func (f *fixture) settle() {
	f.Helper()
	last := ""
	since := time.Now()
	f.until("the feed stops writing", func() bool {
		if writes := f.value("SELECT writes FROM throughline_binlog"); writes != last {
			last = writes
			since = time.Now()
		}
		return time.Since(since) > 5*tick/2
	})
}

// awaitSaved waits until a successor would not read again what has been written.
func (f *fixture) awaitSaved() {
	f.Helper()
	status := must(f.db.Query(f.Context(), f.followed.current.Load().status))[0]
	end := must(position(status.At(0).Text, status.At(1).Text))
	f.drain() // the feed does not save for its own writes, which may be the last
	f.until("the position is saved", func() bool {
		saved := must(f.db.Query(f.Context(), "SELECT log_file, log_offset FROM throughline_binlog WHERE id = 1"))[0]
		return must(position(saved.At(0).Text, saved.At(1).Text)).Compare(end) >= 0
	})
}
