package binlog

import (
	"errors"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/throughline/throughline/backend/catalog"
	"github.com/throughline/throughline/backend/changes"
	"github.com/throughline/throughline/backend/install"
	"github.com/throughline/throughline/internal/testserver"
)

// Semi-synchronous replication without a replica holds a commit after it is logged.
func TestEventWaitsForItsCommit(t *testing.T) {
	t.Parallel()
	f := setUp(t, testserver.StartMySQL(t, "--max-binlog-size=65536"), users, "INSERT INTO users VALUES (1, '', 0)")
	semi := "SET GLOBAL rpl_semi_sync_" + f.pick("master", "source")
	f.exec(f.pick(semi+"_wait_point = AFTER_SYNC", "INSTALL PLUGIN rpl_semi_sync_source SONAME 'semisync_source.so'"), semi+"_timeout = 60000")
	hold := func(update string) {
		f.settle()
		f.exec(semi + "_enabled = ON")
		committed := make(chan error)
		go func() { _, err := f.app.Exec(update); committed <- err }()
		f.until("the commit is held", func() bool {
			return f.value("SELECT count(*) FROM information_schema.processlist WHERE state LIKE '%semi-sync ACK%'") != "0"
		})
		select {
		case e := <-f.events:
			t.Errorf("%+v came before the commit of %s", e, update)
		case <-time.After(tick):
		}
		must(f.db.Query(t.Context(), semi+"_enabled = OFF"))
		must(0, <-committed)
		f.expect("users 1>1")
	}
	f.start()
	hold("UPDATE users SET n = n + 1")
	hold("UPDATE users SET name = REPEAT('a', 65535)") // rotates the log
	if !f.mariadb {
		f.exec("SET GLOBAL gtid_mode = ON_PERMISSIVE", "SET GLOBAL gtid_mode = OFF_PERMISSIVE", "SET GLOBAL gtid_mode = OFF", "UPDATE users SET name = ''")
		f.drain()
		hold("UPDATE users SET n = n + 1")
	}
}

func TestFrozenFollowerIsReplaced(t *testing.T) {
	t.Parallel()
	f := setUp(t, testserver.SharedMySQL(t), users)
	frozen := make(chan struct{})
	thaw := make(chan struct{})
	ended := make(chan error)
	go func() {
		ended <- f.feed().Follow(t.Context(), func(events []changes.Event) error {
			if events == nil {
				close(frozen)
				<-thaw
			}
			return nil
		})
	}()
	<-frozen
	if err := f.feed().Follow(t.Context(), nil); !errors.Is(err, changes.ErrFollowed) {
		t.Errorf("a second follower got %v", err)
	}
	f.exec("INSERT INTO users VALUES (1, 'a', 1)")
	f.follow()
	f.expect("users >1")
	close(thaw)
	if err := <-ended; err == nil {
		t.Error("the thawed follower saw no error")
	}
}

func TestColumnDroppedWhileStopped(t *testing.T) {
	t.Parallel()
	f := setUp(t, testserver.SharedMySQL(t), users).start()
	f.stop()
	f.exec("INSERT INTO users VALUES (1, 'a', 1)", "ALTER TABLE users DROP name")
	f.follow()
	f.expect("users")
	f.exec("INSERT INTO users VALUES (2, 2)")
	f.expect("users >2")
}

func TestDDLThatAnotherFollowerPassed(t *testing.T) {
	t.Parallel()
	f := setUp(t, testserver.SharedMySQL(t), users).start()
	shared := catalog.New(f.db)
	must(shared.Describe(t.Context(), f.database+".users"))
	f.exec("ALTER TABLE users ADD code int UNIQUE")
	f.awaitSaved()
	f.stop()

	f.catalog = shared
	f.follow()
	f.exec("INSERT INTO users (id, code) VALUES (1, 7)")
	if events := f.drain(); len(events) != 1 || events[0].After["code"].Text != "7" {
		t.Errorf("got %+v, want the new key", events)
	}
}

func TestGaps(t *testing.T) {
	t.Parallel()
	server := testserver.StartMySQL(t)
	f := setUp(t, server, users).start()
	setUp(t, server).start() // two feeds must not keep each other writing
	purge := func() {
		f.until("the old files are gone", func() bool {
			logs := must(f.db.Query(t.Context(), "SHOW BINARY LOGS"))
			f.exec("PURGE BINARY LOGS TO '" + logs[len(logs)-1].At(0).Text + "'")
			return len(logs) == 1
		})
	}
	reset := f.pick("RESET MASTER", "RESET BINARY LOGS AND GTIDS")

	f.exec("FLUSH BINARY LOGS")
	f.settle()
	f.stop()
	purge()
	f.follow()
	f.expect() // the position had kept up

	f.stop()
	f.exec("INSERT INTO users VALUES (1, 'a', 1)", "FLUSH BINARY LOGS")
	purge()
	f.start()

	f.exec(reset)
	if e := f.next(); e.Table != "" {
		t.Errorf("got %+v after a reset", e)
	}
	f.drain()

	f.stop()
	f.exec(reset, "UPDATE users SET name = REPEAT('a', 60000)") // grows past the old position
	f.start()

	f.stop()
	f.exec("UPDATE throughline_binlog SET event_crc = event_crc ^ 1") // as on another server
	f.start()
}

func TestCheckSaysWhatMends(t *testing.T) {
	t.Parallel()
	f := setUp(t, testserver.StartMySQL(t), users)
	f.exec("SET GLOBAL binlog_format = MIXED", "CREATE USER app IDENTIFIED BY 'secret'", "GRANT SELECT ON "+f.database+".* TO app")
	url := strings.Replace(f.url, "root@", "app:secret@", 1)
	db := open(t, url)
	feed := New(db, catalog.New(db), url, nil)
	problems := feed.Check(t.Context())
	if problems == nil || strings.Contains(problems.Error(), "secret") {
		t.Fatalf("got %v", problems)
	}
	for _, m := range regexp.MustCompile(`run: (.*);`).FindAllStringSubmatch(problems.Error(), -1) {
		f.exec(m[1])
	}
	if err := feed.Check(t.Context()); err != nil {
		t.Fatalf("after mending\n%v\nthere remains\n%v", problems, err)
	}
	f.exec("CREATE TABLE orders (id int PRIMARY KEY, u int, FOREIGN KEY (u) REFERENCES users (id) ON DELETE CASCADE)")
	root := f.db
	f.exec("GRANT INSERT ON " + f.database + ".the_end TO app")
	f.db = feed.db
	f.url = url
	f.start().exec("INSERT INTO users VALUES (1, 'a', 1)", "DELETE FROM users")
	f.expect("users >1", "users 1>", "orders")
	f.stop()
	f.exec(must(New(root, catalog.New(root), url, nil).Uninstall(t.Context()))...)
	if err := feed.Check(t.Context()); !errors.Is(err, install.ErrMissing) {
		t.Errorf("after uninstall, got %v", err)
	}
}

func TestCheckWithoutLog(t *testing.T) {
	t.Parallel()
	f := setUp(t, testserver.StartMySQL(t, "--skip-log-bin"))
	if err := f.feed().Check(t.Context()); err == nil || !strings.Contains(err.Error(), "put log_bin = binlog") {
		t.Errorf("got %v", err)
	}
}
