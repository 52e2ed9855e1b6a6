package triggers

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/throughline/throughline/backend/catalog"
	"github.com/throughline/throughline/backend/changes"
	"github.com/throughline/throughline/backend/changes/pglog"
	"github.com/throughline/throughline/backend/database"
	postgresdb "github.com/throughline/throughline/backend/database/postgres"
	"github.com/throughline/throughline/backend/install"
	"github.com/throughline/throughline/internal/testserver"
	"github.com/throughline/throughline/schema"
)

func TestRowEvents(t *testing.T) {
	each(t, func(r *rig) {
		r.start("users")
		r.exec("INSERT INTO users VALUES (1, NULL, 'Ada'); UPDATE users SET id = 2, email = 'é,='; DELETE FROM users WHERE id = 2")
		r.expect("users", nil, image("id=1 email"))
		r.expect("users", image("id=1 email"), image("id=2 email=é,="))
		r.expect("users", image("id=2 email=é,="), nil)
		testserver.Eventually(r, "an empty outbox", func() bool { return r.count(outboxTable) == 0 })
		if r.table("users").Triggers {
			r.Error("the feed's triggers pass for the application's, which slows writes")
		}
	})
}

func TestFilesWithOtherCollectionsShareTheTriggers(t *testing.T) {
	each(t, func(r *rig) {
		plain := r.install("users")
		users := r.table("users")
		users.Groups = []*schema.Group{{Index: schema.Index{Columns: users.Columns[2:]}}}
		grouped := New(r.db, "", []*schema.Table{users})
		if err := grouped.Check(r.Context()); !errors.Is(err, install.ErrMissing) {
			r.Errorf("before its install: %v", err)
		}
		r.ok(install.Run(r.Context(), r.db, r.plan(grouped.Install)))
		r.ok(grouped.Check(r.Context()))
		r.ok(plain.Check(r.Context()))
		if statements := r.plan(plain.Install); statements != nil {
			r.Errorf("the former file would run %q", statements)
		}
	})
}

func TestKeysAreSpelledAsRowsAre(t *testing.T) {
	cases := map[database.Dialect][][2]string{
		database.Postgres: {{"bytea", `'\x00ff'`}, {"char(4)", "'a'"}, {"numeric(6,2)", "3.5"}, {"boolean", "true"}, {"date", "'2020-02-03'"},
			{"uuid", "'A0EEBC999C0B4EF8BB6D6BB9BD380A11'"}, {"timestamptz", "'2020-02-03 04:05:06.5+02'"}, {"timestamp", "'2020-02-03 04:05:00'"}},
		database.MySQL: {{"binary(4)", "X'00ff'"}, {"char(4) CHARACTER SET latin1", "'é '"}, {"decimal(6,2) zerofill", "3.5"}, {"boolean", "true"},
			{"bigint unsigned", "18446744073709551615"}, {"int(5) zerofill", "7"}, {"bit(9)", "300"}, {"year", "2020"}, {"date", "'2020-02-03'"},
			{"datetime(3)", "'2020-02-03 04:05:06.5'"}, {"datetime", "'2020-02-03 04:05:00'"}},
		database.SQLite: {{"blob", "X'00ff'"}, {"text", "''"}, {"int", "'-07'"}, {"", "7"}},
	}
	each(t, func(r *rig) {
		var columns, values []string
		for i, c := range cases[r.db.Dialect()] {
			columns = append(columns, fmt.Sprintf("c%d %s NOT NULL UNIQUE", i, c[0]))
			values = append(values, c[1])
		}
		const name = `it's a "%s" \ $$ é`
		table := r.db.Dialect().Quote(name)
		r.exec("CREATE TABLE " + table + " (" + strings.Join(columns, ", ") + ")")
		r.install(name)
		r.exec("INSERT INTO " + table + " VALUES (" + strings.Join(values, ", ") + ")")
		described := r.table(name)
		rows, err := r.db.List(r.Context(), database.Page{Index: described.Primary, Limit: 1})
		r.ok(err)
		page, err := r.db.Query(r.Context(), "SELECT id, source, old_keys, new_keys FROM "+outboxTable)
		r.ok(err)
		e := eventsOf(page, nil)[0]
		for _, c := range described.Columns {
			got := e.After[c.Name]
			if c.Exact {
				got.Text, _ = c.Canonical(got.Text)
			}
			if want := rows[0].At(c.Pos); got != want || e.Table != described.ID() {
				r.Errorf("%s of %s: got %+v, want %+v", c.Type, e.Table, got, want)
			}
		}
	})
}

func TestEventsCommitOutOfOrder(t *testing.T) {
	each(t, func(r *rig) {
		r.start("users")
		slow, err := r.app.Begin()
		r.ok(err)
		defer func() { _ = slow.Rollback() }()
		_, err = slow.Exec("INSERT INTO users (id) VALUES (1)")
		r.ok(err)
		for _, id := range []string{"2", "3"} {
			r.exec("INSERT INTO users (id) VALUES (" + id + ")")
			r.expect("users", nil, image("email id="+id))
		}
		r.ok(slow.Commit())
		r.expect("users", nil, image("email id=1"))
	}, database.Postgres, database.MySQL)
}

func TestTruncate(t *testing.T) {
	each(t, func(r *rig) {
		r.exec("INSERT INTO users (id) VALUES (1)")
		r.start("users")
		r.exec("TRUNCATE users")
		r.expect("users", nil, nil)
	}, database.Postgres, database.MySQL)
}

func TestPartitions(t *testing.T) {
	each(t, func(r *rig) {
		r.exec("CREATE TABLE p (id int PRIMARY KEY) PARTITION BY RANGE (id); CREATE TABLE p1 PARTITION OF p FOR VALUES FROM (0) TO (10)")
		r.start("p")
		r.exec("CREATE TABLE p2 PARTITION OF p DEFAULT; INSERT INTO p2 VALUES (11); UPDATE p SET id = 1")
		r.expect("p", nil, nil)
		r.expect("p", image("id=11"), nil)
		r.expect("p", nil, image("id=1"))
		r.exec("TRUNCATE p1")
		r.expect("p", nil, nil)
		r.install("p1")
		r.ok(install.Run(r.Context(), r.db, r.plan(r.feed().Uninstall)))
	}, database.Postgres)
}

func TestCascadesFromUnmappedTables(t *testing.T) {
	each(t, func(r *rig) {
		r.exec(`CREATE TABLE orders (id int PRIMARY KEY, buyer int, FOREIGN KEY (buyer) REFERENCES users (id) ON DELETE CASCADE);
			CREATE TABLE items (id int PRIMARY KEY, o int, FOREIGN KEY (o) REFERENCES orders (id) ON DELETE CASCADE ON UPDATE CASCADE);
			INSERT INTO users (id) VALUES (1); INSERT INTO orders VALUES (1, 1); INSERT INTO items VALUES (1, 1)`)
		r.install("items")
		for _, step := range []struct {
			statement string
			events    int
		}{{"UPDATE users SET name = 'x'; UPDATE orders SET buyer = 1", 0}, {"UPDATE orders SET id = 2", 1}, {"DELETE FROM users", 2}} {
			r.exec(step.statement)
			if got := r.count(outboxTable + " WHERE source LIKE '%.items'"); got != step.events {
				r.Errorf("%d events after %s, want %d", got, step.statement, step.events)
			}
		}
	}, database.Postgres, database.MySQL)
}

func TestReplace(t *testing.T) {
	each(t, func(r *rig) {
		r.exec("CREATE UNIQUE INDEX by_name ON users (name COLLATE NOCASE) WHERE id < 9; INSERT INTO users VALUES (1, 'a', 'A'), (2, 'b', 'B')")
		r.start("users")
		r.exec("REPLACE INTO users VALUES (3, 'a', 'C'); UPDATE OR REPLACE users SET name = 'b' WHERE id = 3")
		r.expect("users", image("id=1 email=a"), nil)
		r.expect("users", image("id=2 email=b"), nil)
	}, database.SQLite)
}

func TestDDLWhileNobodyFollows(t *testing.T) {
	each(t, func(r *rig) {
		r.start("users")()
		r.exec("ALTER TABLE users DROP COLUMN name")
		r.follow(r.feed("users"))
		r.expect("users", nil, nil)
		r.exec("INSERT INTO users (id) VALUES (1)")
		r.expect("users", nil, image("id=1 email"))
	})
}

func TestWritesOutliveTheFeed(t *testing.T) {
	each(t, func(r *rig) {
		r.start("users")
		const writes = "INSERT INTO users (id) VALUES (1); UPDATE users SET id = 2; DELETE FROM users"
		r.exec("ALTER TABLE users RENAME COLUMN email TO mail; " + writes)
		r.expect("users", nil, nil)
		if err := r.feed("users").Check(r.Context()); !errors.Is(err, install.ErrMissing) {
			r.Errorf("with outdated triggers, Check = %v", err)
		}
		r.install("users")
		if r.db.Dialect() != database.SQLite {
			r.exec("ALTER TABLE users DROP COLUMN mail; " + writes)
			r.exec("DROP TABLE " + outboxTable + "; " + writes)
		}
	})
}

func TestWriterWithoutRightsOnTheOutbox(t *testing.T) {
	each(t, func(r *rig) {
		r.start("users")
		r.exec("CREATE ROLE clerk; GRANT INSERT ON users TO clerk; BEGIN; SET LOCAL ROLE clerk; INSERT INTO users (id) VALUES (1); COMMIT")
		r.expect("users", nil, image("id=1 email"))
	}, database.Postgres)
}

func TestMissingTriggersOfAnotherFile(t *testing.T) {
	each(t, func(r *rig) {
		r.exec("CREATE TABLE other (id int PRIMARY KEY)")
		r.install("other")
		f := r.install("users")
		r.follow(f)
		r.proves(f, "other", "users")
		r.take()
		r.exec("DROP TABLE other; CREATE TABLE other (id int PRIMARY KEY)")
		r.proves(f, "users")
		r.expect("other", nil, nil)
	})
}

// ageLease makes f's lease look older.
func (r *rig) ageLease(f *Feed, seconds int) {
	r.exec(fmt.Sprintf("UPDATE %s SET expires = expires - %d", followerTable, seconds))
	if f.leaseFile != "" {
		r.ok(os.Chtimes(string(f.leaseFile), time.Time{}, time.Now().Add(-time.Duration(seconds)*time.Second)))
	}
}

func TestTakeoverFromAFrozenFollower(t *testing.T) {
	each(t, func(r *rig) {
		frozen := r.install("users")
		next := r.feed("users")
		r.ok(frozen.claim(r.Context(), r.deliver))
		if err := next.Follow(r.Context(), nil); !errors.Is(err, changes.ErrFollowed) {
			r.Fatalf("a second follower got %v", err)
		}
		r.exec("INSERT INTO users (id) VALUES (1)")
		r.ageLease(frozen, leaseSeconds-1)
		r.follow(next)
		r.expect("users", nil, image("id=1 email"))
		if err := frozen.renew(r.Context()); !errors.Is(err, changes.ErrFollowed) {
			r.Errorf("the woken follower got %v", err)
		}
	})
}

func TestUndeliveredEventsStay(t *testing.T) {
	each(t, func(r *rig) {
		r.start("users")()
		r.exec("INSERT INTO users (id) VALUES (1)")
		err := r.feed("users").Follow(r.Context(), func(events []changes.Event) error {
			if len(events) > 0 && events[0].After != nil {
				return errors.ErrUnsupported
			}
			return nil
		})
		if !errors.Is(err, errors.ErrUnsupported) || r.count(outboxTable) != 1 {
			r.Errorf("Follow = %v, leaving %d events", err, r.count(outboxTable))
		}
	})
}

func TestBulkChange(t *testing.T) {
	each(t, func(r *rig) {
		r.start("users")
		r.exec(`INSERT INTO users (id) WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < 109)
			SELECT a.i * 1000 + b.i FROM n a, n b`)
		r.expect("users", nil, nil)
		testserver.Eventually(r, "an empty outbox", func() bool { return r.count(outboxTable) == 0 })
	})
}

func TestBehindPgBouncer(t *testing.T) {
	each(t, func(r *rig) {
		db, err := postgresdb.Open(r.Context(), testserver.StartPgBouncer(r, testserver.SharedPostgres(r)).URL(r.url))
		r.ok(err)
		r.ok(r.db.Close())
		r.db = db
		r.start("users")
		r.exec("INSERT INTO users (id) VALUES (1)")
		r.expect("users", nil, image("id=1 email"))
	}, database.Postgres)
}

func TestScriptsRunInTheStockClients(t *testing.T) {
	each(t, func(r *rig) {
		run := func(statements []string) {
			script := install.Script(r.db.Dialect(), statements)
			client := exec.Command(testserver.SharedPostgres(r).Program("psql"), "-X", "-v", "ON_ERROR_STOP=1", r.url)
			switch u, _ := url.Parse(r.url); r.db.Dialect() {
			case database.MySQL:
				client = exec.Command("mariadb", "--no-defaults", "-uroot", "-h"+u.Hostname(), "-P"+u.Port(), u.Path[1:])
			case database.SQLite:
				r.exec(script)
				return
			case database.Postgres:
			}
			client.Stdin = strings.NewReader(script)
			if out, err := client.CombinedOutput(); err != nil {
				r.Fatalf("%v: %s", err, out)
			}
		}
		r.exec("CREATE TABLE other (id int PRIMARY KEY)")
		first := r.feed("users")
		second := r.feed("other")
		run(r.plan(first.Install))
		run(r.plan(second.Install))
		if again := r.plan(r.feed("users", "other").Install); len(again) > 0 {
			r.Errorf("still to install: %q", again)
		}
		run(r.plan(first.Uninstall))
		if again := r.plan(second.Uninstall); len(again) > 0 {
			r.Errorf("still to uninstall: %q", again)
		}
		r.exec("INSERT INTO other VALUES (1)")
	})
}

func TestInstallGivesWayToALongTransaction(t *testing.T) {
	each(t, func(r *rig) {
		long, err := r.app.Begin()
		r.ok(err)
		defer func() { _ = long.Rollback() }()
		_, err = long.Exec("INSERT INTO users (id) VALUES (1)")
		r.ok(err)
		err = install.Run(r.Context(), r.db, r.plan(r.feed("users").Install))
		if err == nil || !strings.Contains(err.Error(), "a long transaction") {
			r.Errorf("Run = %v", err)
		}
		r.ok(long.Commit())
		r.install("users")
	}, database.Postgres, database.MySQL)
}

// An older is a Postgres that gives another version.
type older struct {
	database.DB
	number string
}

func (o older) Query(ctx context.Context, statement string, args ...string) ([]schema.Row, error) {
	return o.DB.Query(ctx, strings.ReplaceAll(statement, "current_setting('server_version_num')", o.number), args...)
}

func TestAnOldPostgresIsNamed(t *testing.T) {
	each(t, func(r *rig) {
		tables := []*schema.Table{r.table("users")}
		for want, feed := range map[string]install.Part{
			"needs Postgres 14 or later, and the server is version 13": New(older{r.db, "130009"}, r.url, tables),
			"needs Postgres 13 or later, and the server is version 12": pglog.New(older{r.db, "120017"}, catalog.New(r.db), r.url, tables),
		} {
			_, err := feed.Install(r.Context())
			for _, err := range []error{err, feed.Check(r.Context())} {
				if err == nil || !strings.Contains(err.Error(), want) {
					r.Errorf("got %v, want %q", err, want)
				}
			}
		}
	}, database.Postgres)
}

func TestTableThatCannotBeDescribedHoldsUpNoOther(t *testing.T) {
	each(t, func(r *rig) {
		r.exec("CREATE TABLE notes (id integer PRIMARY KEY)")
		notes := changes.Event{Table: r.table("notes").ID()}
		r.start("users", "notes")()
		r.exec("ALTER TABLE notes ENGINE=MyISAM")
		r.follow(r.feed("users"))
		r.exec("INSERT INTO users VALUES (1, 'a', 'Ada')")
		r.expect("users", nil, image("id=1 email=a"))
		r.mu.Lock()
		defer r.mu.Unlock()
		if !slices.ContainsFunc(r.events, func(e changes.Event) bool { return reflect.DeepEqual(e, notes) }) {
			r.Errorf("notes was not invalidated: %v", r.events)
		}
	}, database.MySQL)
}

func TestCheckNeedsTablesWatched(t *testing.T) {
	each(t, func(r *rig) {
		f := r.install("users")
		r.exec("DELETE FROM " + watchedTable)
		if err := f.Check(r.Context()); !errors.Is(err, install.ErrMissing) || !strings.Contains(err.Error(), watchedTable) {
			r.Errorf("got %v", err)
		}
		r.install("users")
	})
}
