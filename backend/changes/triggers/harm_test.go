package triggers

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/throughline/throughline/backend/changes"
	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/backend/install"
	"github.com/throughline/throughline/internal/testserver"
	"github.com/throughline/throughline/schema"
)

// insertSQL adds 2,000 users, which is enough for a trim.
func insertSQL(batch int) string {
	return fmt.Sprintf(`INSERT INTO users (id) WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < 99)
		SELECT %d + a.i * 100 + b.i FROM n a, n b WHERE a.i < 20`, batch*2000)
}

// fillOutbox adds the events of as many batches at once, without the cost of their rows.
func (r *rig) fillOutbox(batches int) {
	columns := "source"
	values := quoteText(r.table("users").ID())
	if r.db.Dialect() == database.MySQL {
		columns += ", id"
		values += ", UUID_SHORT()"
	}
	r.exec(fmt.Sprintf(`INSERT INTO %s (%s) WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < 499)
		SELECT %s FROM n a, n b WHERE a.i < %d`, outboxTable, columns, values, 4*batches))
	if r.db.Dialect() == database.MySQL { // whose triggers leave these ids for gaps
		r.exec(fmt.Sprintf("DELETE FROM %s WHERE id %% %d = 0", outboxTable, trimEvery))
	}
}

func (r *rig) begin(statement string) *sql.Tx {
	r.Helper()
	ctx, cancel := context.WithTimeout(r.Context(), 45*time.Second)
	defer cancel()
	tx, err := r.app.Begin()
	r.ok(err)
	r.Cleanup(func() { _ = tx.Rollback() })
	_, err = tx.ExecContext(ctx, statement)
	r.ok(err)
	return tx
}

// installReleased runs what version 1's `install` did for users.
func (r *rig) installReleased() {
	script, err := os.ReadFile("testdata/released_" + names[r.db.Dialect()] + ".sql")
	r.ok(err)
	users := r.table("users")
	text := strings.NewReplacer("{database}", users.Namespace, "{prefix}", namePrefix(users.ID())).Replace(string(script))
	r.ok(install.Run(r.Context(), r.db, strings.Split(text, ";;\n")))
}

func TestInstallTakesOverTheReleasedFeed(t *testing.T) {
	each(t, func(r *rig) {
		r.installReleased()
		r.exec("INSERT INTO " + followerTable + " (id, holder, expires) VALUES (1, 'AN5OLD2HOLDER', 0); INSERT INTO users (id) VALUES (1)")
		if err := r.feed("users").Check(r.Context()); !errors.Is(err, install.ErrMissing) {
			r.Errorf("with an outbox that has no limit, Check = %v", err)
		}
		f := r.install("users")
		if again := r.plan(f.Install); again != nil {
			r.Errorf("still to install: %q", again)
		}
		r.follow(f)
		r.proves(f, "users")
		r.got(changes.Event{Table: r.table("users").ID(), After: image("id=1 email")})
	})
}

// The triggers on users are the released ones, of a file that is not installed again.
func TestAbandonedOutboxStopsGrowing(t *testing.T) {
	// Ids are the whole server's, and so many at once would age the events of other tests.
	ownServer := func(t testing.TB) *testserver.MySQL { return testserver.StartMySQL(t) }
	eachOn(t, ownServer, func(r *rig) {
		r.installReleased()
		r.exec("CREATE TABLE other (id int PRIMARY KEY)")
		f := r.install("other")
		stop := r.follow(f)
		r.proves(f, "other", "users")
		stop()
		r.take()

		r.exec("INSERT INTO other VALUES (1)")
		const untrimmed = keptEvents / 2000 // batches before any trim finds something
		r.fillOutbox(untrimmed)
		for batch := untrimmed; batch < 53; batch++ {
			r.exec(insertSQL(batch))
		}
		r.ok(r.begin(insertSQL(53)).Rollback())
		if r.db.Dialect() != database.SQLite {
			// Each of these trims, and none waits for the others.
			open := []*sql.Tx{r.begin(insertSQL(54)), r.begin(insertSQL(55)), r.begin(insertSQL(56))}
			for _, tx := range open {
				r.ok(tx.Commit())
			}
		}
		r.exec(insertSQL(57))
		if n := r.count(outboxTable); n > 100_000 {
			r.Errorf("the outbox holds %d events", n)
		}
		r.follow(f)
		r.proves(f, "other", "users")
		for _, e := range r.take() {
			if e.Table == "" || e.Table == r.table("other").ID() {
				return
			}
		}
		r.Error("the oldest event was lost without a gap")
	})
}

func TestTrimOfAShortOutboxLocksAndLosesNothing(t *testing.T) {
	each(t, func(r *rig) {
		r.install("users")
		var before uint64 // as by a writer that is slow to use its id
		if r.db.Dialect() == database.MySQL {
			r.ok(r.app.QueryRow("SELECT UUID_SHORT()").Scan(&before))
		}
		first := r.begin(insertSQL(0))
		r.ok(r.begin(fmt.Sprintf("INSERT INTO %s (id, source) VALUES (%d, 'x')", outboxTable, before)).Rollback())
		r.ok(r.begin(insertSQL(1)).Commit())
		r.ok(first.Commit())
		if all, rows := r.count(outboxTable), r.count(outboxTable+" WHERE new_keys IS NOT NULL"); all != 4000 || rows != all {
			r.Errorf("%d events, of which %d are for rows", all, rows)
		}
	}, database.Postgres, database.MySQL)
}

func TestVirtualColumnsAreReported(t *testing.T) {
	each(t, func(r *rig) {
		kind := "VIRTUAL"
		if r.db.Dialect() == database.Postgres && install.NeedPostgres(r.Context(), r.db, 18, "") != nil {
			kind = "STORED"
		}
		r.exec("CREATE TABLE tracks (id int PRIMARY KEY, place int, side int GENERATED ALWAYS AS (place * 2) " + kind + ")")
		tracks := r.table("tracks")
		tracks.Groups = []*schema.Group{{Index: schema.Index{Columns: tracks.Columns[2:]}}}
		f := New(r.db, "", []*schema.Table{tracks})
		r.ok(install.Run(r.Context(), r.db, r.plan(f.Install)))
		r.follow(f)
		r.proves(f, "tracks")
		r.exec("INSERT INTO tracks (id, place) VALUES (1, 1); UPDATE tracks SET place = 2; DELETE FROM tracks")
		r.expect("tracks", nil, image("id=1 side=2"))
		r.expect("tracks", image("id=1 side=2"), image("id=1 side=4"))
		r.expect("tracks", image("id=1 side=4"), nil)
	})
}

func TestInstallReplacesALostDefiner(t *testing.T) {
	each(t, func(r *rig) {
		for _, loss := range []struct{ user, statement string }{
			{"demoted", "REVOKE INSERT ON " + r.table("users").Namespace + ".* FROM demoted@'127.0.0.1'"},
			{"dropped", "DROP USER dropped@'127.0.0.1'"},
		} {
			root := r.db
			r.ok(install.Run(r.Context(), root, r.plan(r.feed().Uninstall)))
			r.exec("SET GLOBAL log_bin_trust_function_creators = 1")
			r.db = r.connectAs(loss.user)
			r.install("users")
			r.db = root
			f, stop := r.proving()
			r.exec(loss.statement)
			r.proves(f)
			r.install("users")
			r.proves(f, "users")
			r.exec("INSERT INTO users (id) VALUES (1); DELETE FROM users")
			r.expect("users", nil, image("id=1 email"))
			stop()
		}
	}, database.MySQL)
}

// Whatever took a lock of any kind would wait for the application's.
func TestIdleFollowerTakesNoLock(t *testing.T) {
	each(t, func(r *rig) {
		f, _ := r.proving()
		r.exec("INSERT INTO users (id) VALUES (1)")
		testserver.Eventually(r, "an empty outbox", func() bool { return r.count(outboxTable) == 0 })
		r.proves(f, "users")
		second := r.feed("users")
		_, _, err := second.holder(r.Context())
		r.ok(err)
		app, err := r.app.Conn(r.Context())
		r.ok(err)
		defer app.Close()
		_, err = app.ExecContext(r.Context(), "BEGIN EXCLUSIVE")
		r.ok(err)
		ctx, cancel := context.WithTimeout(r.Context(), 20*time.Second)
		defer cancel()
		r.ok(f.renew(ctx))
		_, err = f.Prove(ctx)
		r.ok(err)
		if err := second.Follow(ctx, nil); !errors.Is(err, changes.ErrFollowed) {
			r.Errorf("a second follower got %v", err)
		}
		_, err = app.ExecContext(r.Context(), "ROLLBACK")
		r.ok(err)
	}, database.SQLite)
}
