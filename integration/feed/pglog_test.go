package feed

import (
	"database/sql"
	"fmt"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/throughline/throughline/integration/harness"
	"github.com/throughline/throughline/internal/testserver"
)

var postgresLog = feed{dialect: postgres, changes: "log"}

const ownSlot = " FROM pg_replication_slots WHERE database = current_database()"

func logStack(t *testing.T, server *testserver.Postgres, keys string, tables ...string) *stack {
	return newStack(t, postgresLog, harness.PostgresOn(t, server, append([]string{usersTable, usersRows}, tables...)...), usersKeys+keys)
}

// staysCached checks pairs of a key and its value while the users table cannot be read.
func (s *stack) staysCached(pairs ...string) {
	s.t.Helper()
	unlock := holdUncommitted(s, "LOCK TABLE users")
	defer unlock()
	s.cache(pairs...)
}

func (s *stack) awaitNoSlot() {
	s.t.Helper()
	s.awaitSQL("NOT EXISTS (SELECT" + ownSlot + ")")
}

// asApp makes the binary use a role that is no superuser, and that owns these tables.
func (s *stack) asApp(tables ...string) *stack {
	role := s.db.Value("SELECT 'app_' || current_database()")
	s.db.Run("CREATE ROLE "+role+" LOGIN REPLICATION", "GRANT CREATE ON SCHEMA public TO "+role,
		"GRANT CREATE ON DATABASE "+s.db.Value("SELECT current_database()")+" TO "+role)
	for _, table := range tables {
		s.db.Run("ALTER TABLE " + table + " OWNER TO " + role)
	}
	s.url = strings.Replace(s.url, "postgres@", role+"@", 1)
	return s
}

// catchUp waits until the slot has passed all that is logged so far.
func (s *stack) catchUp() {
	s.t.Helper()
	s.awaitSQL("(SELECT confirmed_flush_lsn >= '" + s.db.Value("SELECT pg_current_wal_flush_lsn()") + "'" + ownSlot + ")")
}

func TestPostgresLog(t *testing.T) {
	t.Parallel()
	server := startPostgres(t)

	t.Run("the slot advances while only other tables change", func(t *testing.T) {
		s := logStack(t, server, "", "CREATE TABLE other (n int)").start()
		for _, rows := range []string{"50000", "1"} {
			s.db.Run("INSERT INTO other SELECT generate_series(1, " + rows + ")")
			s.catchUp()
		}
	})

	t.Run("a handover keeps the cache and misses nothing", func(t *testing.T) {
		s := logStack(t, server, "").start()
		first, second := s.proxy, s.serve()
		s.awaitSQL("EXISTS (SELECT FROM throughline_log WHERE name = 'wanted')")
		s.client = second.Client()
		testserver.Eventually(t, "a row is cached", func() bool { return s.client.Reply("GET name:5") == "Eve" && s.isCached("name:5") })
		first.Signal(syscall.SIGTERM)
		for n := 0; !follows(second); n++ {
			s.change(fmt.Sprintf("UPDATE users SET name = '%d' WHERE id = 1", n), "name:1", fmt.Sprint(n))
		}
		first.Wait()
		s.change("UPDATE users SET name = 'Grace' WHERE id = 1", "name:1", "Grace")
		s.staysCached("name:5", "Eve")

		second.Reload(s.file())
		testserver.Eventually(t, "the new store follows", func() bool { return strings.Count(second.Output(), "following the change feed") == 2 })
		s.change("UPDATE users SET name = 'Joan' WHERE id = 1", "name:1", "Joan")
		s.staysCached("name:5", "Eve")
		s.db.Expect("SELECT count(*)"+ownSlot, "1")
	})

	t.Run("the slot ends with its follower", func(t *testing.T) {
		s := logStack(t, server, "").start()
		s.cache("name:1", "Ada")
		name := "Ada"
		for _, stop := range []func(){s.proxy.Kill, func() { s.proxy.Terminate() }, func() { s.proxy.Pause() }} {
			stop()
			s.awaitNoSlot()
			name += "!"
			s.db.Run("UPDATE users SET name = '" + name + "' WHERE id = 1")
			s.use(s.serve())
			s.await("name:1", name)
		}
	})

	t.Run("a follower without Redis lets go", func(t *testing.T) {
		s := logStack(t, server, "").start()
		pid := s.db.Value("SELECT active_pid" + ownSlot)
		s.redis.Kill()
		s.db.Run("UPDATE users SET name = 'Grace' WHERE id = 1")
		s.awaitSQL("NOT EXISTS (SELECT" + ownSlot + " AND active_pid = " + pid + ")")
	})

	t.Run("a proxy starts while a transaction is writing", func(t *testing.T) {
		s := logStack(t, server, "")
		s.succeed("install")
		commit := holdUncommitted(s, "UPDATE users SET name = 'Grace' WHERE id = 1")
		waiting := s.serve()
		s.awaitSQL("EXISTS (SELECT" + ownSlot + ")")
		waiting.Terminate()
		s.awaitNoSlot()
		s.client = s.serve().Client()
		s.cache("name:1", "Ada")
		commit()
		s.await("name:1", "Grace")
	})

	t.Run("DDL", func(t *testing.T) {
		s := logStack(t, server, mapped("moods"), "CREATE TYPE mood AS ENUM ('sad')",
			"CREATE TABLE moods (id int PRIMARY KEY, v mood)", "INSERT INTO moods VALUES (1, 'sad')").start()
		s.cache("name:1", "Ada", "moods:1", "sad")
		s.change("ALTER TABLE users ALTER name TYPE varchar(40) USING upper(name)", "name:1", "ADA")
		s.change("ALTER TYPE mood RENAME VALUE 'sad' TO 'glad'", "moods:1", "glad")
		s.cache("name:1", "ADA")
		s.proxy.Kill()
		s.db.Run("ALTER TABLE users ALTER name TYPE varchar(40) USING lower(name)")
		s.restart()
		s.await("name:1", "ada")
	})

	t.Run("what the first release installed", func(t *testing.T) {
		released := func() *stack {
			s := logStack(t, server, "", "CREATE TABLE parts (id int PRIMARY KEY, v int) PARTITION BY HASH (id)",
				"CREATE TABLE part PARTITION OF parts FOR VALUES WITH (MODULUS 1, REMAINDER 0)",
				"CREATE TABLE IF NOT EXISTS throughline_log (name text PRIMARY KEY, state text, since xid8, format_1 smallint)",
				"INSERT INTO throughline_log (name, state) VALUES ('', pg_current_wal_insert_lsn()), ('public.users', 'c0ffee')",
				"CREATE PUBLICATION throughline_changes WITH (publish = 'insert, update, delete, truncate', publish_via_partition_root = false)",
				"ALTER PUBLICATION throughline_changes ADD TABLE ONLY public.users",
				"ALTER PUBLICATION throughline_changes ADD TABLE ONLY public.parts") // for another file
			s.db.Run("SELECT pg_create_logical_replication_slot('throughline_' || oid, 'pgoutput') FROM pg_database WHERE datname = current_database()")
			return s
		}
		const complaint = "keeps WAL without limit"

		s := released()
		s.refused("check", complaint)
		s.start().db.Expect("SELECT count(*)"+ownSlot+" AND NOT temporary", "0")
		other := *s
		other.changes, other.keys = "off", mapped("parts")
		other.client = other.serve().Client()
		other.cache("parts:1", none)
		other.change("INSERT INTO parts VALUES (1, 1)", "parts:1", "1")

		s = released()
		s.succeed("uninstall")
		s.db.Expect(leftovers[postgres], "0")

		s = released()
		early := s.serve()
		harness.Contains(t, early.Output(), complaint)
		s.awaitNoSlot()
		s.succeed("install")
		s.use(early)

		s = released()
		s.changes = "off"
		harness.Contains(t, s.serve().Output(), complaint)
		harness.Contains(t, s.succeed("check"), complaint)
		s.succeed("install")
		s.db.Expect("SELECT count(*)"+ownSlot, "0")
	})

	t.Run("bytes that are not UTF-8", func(t *testing.T) {
		// The second of each has no counterpart in Unicode.
		for encoding, texts := range map[string][2]string{"SQL_ASCII": {`\xc3a9`, `\xe9`}, "WIN1252": {`\xe9`, `\x81`}} {
			s := logStack(t, server, mapped("words"))
			name := strings.ToLower(encoding)
			s.db.Run("CREATE DATABASE " + name + " TEMPLATE template0 ENCODING '" + encoding + "'")
			s.url = strings.Replace(s.url, s.db.Value("SELECT '/' || current_database()"), "/"+name, 1)
			db, err := sql.Open("postgres", s.url)
			harness.Check(t, err)
			defer db.Close()
			run := func(statements string) {
				_, err := db.Exec(strings.NewReplacer("{é}", "convert_from('"+texts[0]+"', '"+encoding+"')",
					"{bad}", "convert_from('"+texts[1]+"', '"+encoding+"')").Replace(statements))
				harness.Check(t, err)
			}
			run(usersTable + "; CREATE TABLE words (id text PRIMARY KEY, v int, note text); INSERT INTO words VALUES ('a', 1), ({é}, 1)")
			s.start().cache("words:a", "1", "words:é", "1")
			run("INSERT INTO words VALUES ('b', 1, {bad}), ({bad}, 1, NULL); UPDATE words SET v = 2 WHERE id = 'a'")
			s.await("words:a", "2", "words:é", "1")
			run("UPDATE words SET v = 2 WHERE id = {é}")
			s.await("words:é", "2")
			if output := s.proxy.Output(); strings.Contains(output, "cannot follow") {
				t.Errorf("the feed broke off:\n%s", output)
			}
		}
	})

	t.Run("another file adds a table that is being written", func(t *testing.T) {
		s := logStack(t, server, "", "CREATE TABLE more (id int PRIMARY KEY, v int)", "INSERT INTO more VALUES (1, 1), (2, 1)").start()
		other := *s
		other.changes, other.keys = "off", mapped("more")
		other.client = other.serve().Client()
		other.cache("more:1", "1", "more:2", "1")
		s.db.Run("UPDATE more SET v = 2 WHERE id = 1")
		commit := holdUncommitted(s, "UPDATE more SET v = 2 WHERE id = 2")
		other.changes = "log"
		other.succeed("install")
		other.await("more:1", "2", "more:2", "1")
		commit()
		other.await("more:2", "2")
		other.change("UPDATE more SET v = 3", "more:1", "3")
		s.cache("name:1", "Ada")
		s.change("UPDATE users SET name = 'Grace' WHERE id = 1", "name:1", "Grace")
	})

	t.Run("keys of each type", func(t *testing.T) {
		values := []string{
			`bool 'true'`, `bytea 'a\\b'`, `uuid 'A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11'`, `text 'Zoë'`, `char(5) 'ab'`, `numeric(6,2) '1.5'`,
			`float8 '0.1'`, `date '2024-02-03'`, `timestamp '2024-02-03T04:05:06.5Z'`, `timestamptz '2024-02-03T04:05:06Z'`,
			`timestamptz 'infinity'`, `interval '1 day 2 hours'`, `inet '10.1.2.3'`,
		}
		var keys string
		tables := []string{`DO $$ BEGIN EXECUTE format('ALTER DATABASE %1$I SET TimeZone = ''Asia/Tokyo''; ALTER DATABASE %1$I SET bytea_output = escape;
			ALTER DATABASE %1$I SET IntervalStyle = iso_8601', current_database()); END $$`}
		for i, value := range values {
			kind, _, _ := strings.Cut(value, " ")
			keys += strings.Replace(mapped(fmt.Sprint("t", i)), "{id}", "{id...}", 1)
			tables = append(tables, fmt.Sprintf("CREATE TABLE t%d (id %s PRIMARY KEY, v int)", i, kind))
		}
		s := logStack(t, server, keys, tables...).start()
		for i, value := range values {
			key := fmt.Sprint("t", i, ":", strings.ReplaceAll(strings.Split(value, "'")[1], `\\`, `\`))
			s.await(key, none)
			s.change(fmt.Sprintf("INSERT INTO t%d VALUES (%s, 1)", i, value), key, "1")
			s.change(fmt.Sprintf("UPDATE t%d SET v = 2", i), key, "2")
		}
	})

	t.Run("old keys that the log does not spell out", func(t *testing.T) {
		s := logStack(t, server, mapped("toasted")+mapped("odd"),
			"CREATE TABLE toasted (id text PRIMARY KEY, v int)", "ALTER TABLE toasted ALTER id SET STORAGE EXTERNAL",
			"INSERT INTO toasted VALUES (repeat('k', 2500), 1)",
			"CREATE TABLE odd (id int PRIMARY KEY, v int NOT NULL UNIQUE)", "ALTER TABLE odd REPLICA IDENTITY USING INDEX odd_v_key",
			"INSERT INTO odd VALUES (1, 7)").start()
		long := "toasted:" + strings.Repeat("k", 2500)
		s.cache(long, "1", "odd:1", "7")
		s.change("UPDATE toasted SET v = 2", long, "2")
		s.change("UPDATE odd SET id = 2", "odd:1", none, "odd:2", "7")
	})

	t.Run("a transaction larger than a batch", func(t *testing.T) {
		s := logStack(t, server, "").start()
		s.cache("name:100", none, "name:30000", none)
		s.change("INSERT INTO users (id, name) SELECT generate_series(100, 30000), 'x'", "name:100", "x", "name:30000", "x")
	})

	t.Run("tables that the log cannot show", func(t *testing.T) {
		s := logStack(t, server, mapped("keyless")+mapped("deferred")+mapped("nothing")+mapped("unlogged"),
			"CREATE TABLE keyless (id int NOT NULL UNIQUE, v int)", "CREATE TABLE deferred (id int PRIMARY KEY DEFERRABLE, v int)",
			"CREATE TABLE nothing (id int PRIMARY KEY, v int)", "ALTER TABLE nothing REPLICA IDENTITY NOTHING",
			"CREATE UNLOGGED TABLE unlogged (id int PRIMARY KEY, v int)")
		tables := []string{"keyless", "deferred", "nothing", "unlogged"}
		warnings := []string{"ALTER TABLE public.keyless REPLICA IDENTITY FULL", "ALTER TABLE public.deferred REPLICA IDENTITY FULL",
			"ALTER TABLE public.nothing REPLICA IDENTITY DEFAULT", "ALTER TABLE public.unlogged SET LOGGED"}
		harness.Contains(t, s.start().proxy.Output(), warnings...)
		for _, table := range tables {
			s.db.Run("UPDATE "+table+" SET v = 1", "DELETE FROM "+table)
		}
		output := s.succeed("check")
		harness.Contains(t, output, warnings...)
		s.mend(output)
		s.succeed("install")
		for _, table := range tables {
			s.change("INSERT INTO "+table+" VALUES (1, 1)", table+":1", "1")
			s.change("UPDATE "+table+" SET id = 2", table+":1", none)
		}
	})

	// Before Postgres 18, a column can only be stored. From then on, it is virtual unless it says so.
	generated := func(s *stack) (stored, latest string) {
		const column = " int GENERATED ALWAYS AS (v + 1)"
		return column + " STORED", column + s.db.Value("SELECT CASE WHEN current_setting('server_version_num')::int < 180000 THEN ' STORED' ELSE '' END")
	}

	t.Run("generated columns under REPLICA IDENTITY FULL", func(t *testing.T) {
		for _, superuser := range []bool{true, false} {
			s := logStack(t, server, mapped("a")+mapped("b")+mapped("c")+mapped("d"))
			stored, latest := generated(s)
			tables := []string{"a", "b", "c", "d"}
			for _, table := range tables {
				s.db.Run("CREATE TABLE "+table+" (id int PRIMARY KEY, v int)", "ALTER TABLE "+table+" REPLICA IDENTITY FULL")
			}
			if !superuser {
				s.asApp(append(tables, "users")...)
			}
			s.db.Run("ALTER TABLE a ADD g"+stored, "ALTER TABLE b ADD g"+latest)
			s.succeed("install")
			s.db.Run("ALTER TABLE c ADD g"+stored, "ALTER TABLE d ADD g"+latest)
			for _, table := range tables {
				s.db.Run("INSERT INTO "+table+" VALUES (1, 1)", "UPDATE "+table+" SET v = 2", "DELETE FROM "+table)
			}
		}
	})

	t.Run("no migration breaks the application's writes", func(t *testing.T) {
		s := logStack(t, server, mapped("t")+mapped("parts"), "CREATE TABLE t (id int PRIMARY KEY, v int NOT NULL)",
			"CREATE TABLE parts (id int NOT NULL UNIQUE, v int) PARTITION BY LIST (id)", "CREATE DOMAIN number AS int")
		s.succeed("install")
		stored, latest := generated(s)
		for _, migration := range []string{
			"ALTER TABLE t DROP CONSTRAINT t_pkey",
			"ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id) DEFERRABLE",
			"ALTER TABLE t DROP id",
			"ALTER TABLE t ALTER id TYPE number; DROP DOMAIN number CASCADE",
			"ALTER TABLE t REPLICA IDENTITY NOTHING",
			"SET LOCAL session_replication_role = replica; ALTER TABLE t REPLICA IDENTITY NOTHING",
			"CREATE UNIQUE INDEX i ON t (v); ALTER TABLE t REPLICA IDENTITY USING INDEX i; DROP INDEX i",
			"ALTER TABLE t ADD g" + latest + "; ALTER TABLE t REPLICA IDENTITY FULL",
			"ALTER TABLE t ADD g" + stored + ", DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (g)",
			"CREATE TABLE child () INHERITS (t)",
			"CREATE TABLE part PARTITION OF parts DEFAULT",
			"CREATE TABLE part (LIKE parts); ALTER TABLE parts ATTACH PARTITION part DEFAULT",
		} {
			s.db.Run("BEGIN; " + migration + "; UPDATE t SET v = 1; DELETE FROM t; UPDATE parts SET v = 1; DELETE FROM parts; ROLLBACK")
		}
		s.use(s.serve())
		s.change("INSERT INTO t VALUES (1, 1)", "t:1", "1")
		s.change("ALTER TABLE t DROP CONSTRAINT t_pkey; UPDATE t SET v = 2; ALTER TABLE t ADD PRIMARY KEY (id)", "t:1", "2")
		s.change("UPDATE t SET v = 3", "t:1", "3")
	})

	t.Run("without the guard, the follower mends the publication", func(t *testing.T) {
		s := logStack(t, server, "").asApp("users").start()
		harness.Contains(t, s.proxy.Output(), "throughline_guard is not installed")
		s.db.Run("ALTER TABLE users REPLICA IDENTITY NOTHING")
		testserver.Eventually(t, "an UPDATE works", func() bool {
			_, err := s.db.Exec("UPDATE users SET name = 'Grace' WHERE id = 1")
			return err == nil
		})
		s.change("ALTER TABLE users REPLICA IDENTITY DEFAULT", "name:1", "Grace")
		s.change("UPDATE users SET name = 'Joan' WHERE id = 1", "name:1", "Joan")
	})

	t.Run("a role without privileges", func(t *testing.T) {
		s := logStack(t, server, "", "CREATE ROLE app LOGIN", "GRANT ALL ON users TO app", "GRANT CREATE ON SCHEMA public TO app")
		s.url = strings.Replace(s.url, "postgres@", "app@", 1)
		s.mend(s.refused("install", "ALTER ROLE app REPLICATION", "ALTER TABLE public.users OWNER TO app", "GRANT CREATE ON DATABASE"))
		s.start().cache("name:1", "Ada")
		s.change("UPDATE users SET name = 'Grace' WHERE id = 1", "name:1", "Grace")
		s.succeed("uninstall")
	})
}

// mend runs the statements that a refusal gives.
func (s *stack) mend(output string) {
	s.t.Helper()
	for _, match := range regexp.MustCompile(`run: ((ALTER|GRANT) .*)`).FindAllStringSubmatch(output, -1) {
		s.db.Run(match[1])
	}
}

func TestPostgresSettings(t *testing.T) {
	t.Parallel()
	s := logStack(t, testserver.StartPostgres(t, "max_replication_slots=0", "max_wal_senders=0", "synchronous_standby_names=*", "synchronous_commit=local"), "")
	for _, subcommand := range []string{"install", "check"} {
		s.refused(subcommand, "ALTER SYSTEM SET wal_level = logical", "ALTER SYSTEM SET max_replication_slots = 1",
			"ALTER SYSTEM SET max_wal_senders = 4", "ALTER SYSTEM SET synchronous_standby_names = 'STANDBY_NAME'")
	}
}

func TestLostSlotAndCrash(t *testing.T) {
	t.Parallel()
	server := startPostgres(t, "min_wal_size=32MB", "max_wal_size=32MB")
	s := logStack(t, server, "").start()
	s.cache("name:1", "Ada")
	s.db.Run("SELECT pg_terminate_backend(active_pid)" + ownSlot)
	s.change("UPDATE users SET name = 'Grace' WHERE id = 1", "name:1", "Grace")

	// An open transaction holds back even a slot that is followed.
	commit := holdUncommitted(s, "UPDATE users SET name = 'Alan' WHERE id = 1")
	for range 5 {
		s.db.Run("UPDATE users SET spare = spare + 1 WHERE id = 5", "SELECT pg_switch_wal()")
	}
	testserver.Eventually(t, "the slot is given up", func() bool { return strings.Contains(s.proxy.Output(), "twice max_wal_size") })
	commit()
	s.await("name:1", "Alan")

	server.Kill()
	server.Start()
	testserver.Eventually(t, "a connection", func() bool { return s.db.Ping() == nil })
	s.change("UPDATE users SET name = 'Joan' WHERE id = 1", "name:1", "Joan")
}
