package feed

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/throughline/throughline/integration/harness"
	"github.com/throughline/throughline/internal/testserver"
)

var postgresLog = feed{dialect: postgres, changes: "log"}

const ownSlot = " FROM pg_replication_slots WHERE database = current_database()"

func logStack(t *testing.T, server *testserver.Postgres, keys string, tables ...string) *stack {
	return newStack(t, postgresLog, harness.PostgresOn(t, server, append([]string{usersTable, usersRows}, tables...)...), usersKeys+keys)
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

	t.Run("other rows stay cached through changes and a restart", func(t *testing.T) {
		s := logStack(t, server, "").start()
		s.awaitSQL("NOT EXISTS (SELECT FROM throughline_log WHERE since IS NOT NULL)")
		s.cache("name:1", "Ada", "name:5", "Eve")
		s.change("UPDATE users SET name = 'Grace' WHERE id = 1", "name:1", "Grace")
		s.catchUp()
		s.restart()
		s.change("UPDATE users SET name = 'Joan' WHERE id = 1", "name:1", "Joan")
		unlock := holdUncommitted(s, "LOCK TABLE users")
		s.cache("name:5", "Eve")
		unlock()
	})

	t.Run("DDL", func(t *testing.T) {
		s := logStack(t, server, mapped("moods"), "CREATE TYPE mood AS ENUM ('sad')",
			"CREATE TABLE moods (id int PRIMARY KEY, v mood)", "INSERT INTO moods VALUES (1, 'sad')").start()
		s.cache("name:1", "Ada", "moods:1", "sad")
		s.change("ALTER TABLE users ALTER name TYPE varchar(40) USING upper(name)", "name:1", "ADA")
		s.change("ALTER TYPE mood RENAME VALUE 'sad' TO 'glad'", "moods:1", "glad")
		s.catchUp()
		s.cache("name:1", "ADA")
		s.proxy.Kill()
		s.db.Run("ALTER TABLE users ALTER name TYPE varchar(40) USING lower(name)")
		s.restart()
		s.await("name:1", "ada")
	})

	t.Run("a slot that is made anew", func(t *testing.T) {
		s := logStack(t, server, "").start()
		s.cache("name:1", "Ada")
		s.proxy.Kill()
		s.awaitSQL("(SELECT NOT active" + ownSlot + ")")
		slot := s.db.Value("SELECT slot_name" + ownSlot)
		s.db.Run("SELECT pg_drop_replication_slot('"+slot+"')", "UPDATE users SET name = 'Grace' WHERE id = 1",
			"SELECT pg_create_logical_replication_slot('"+slot+"', 'pgoutput')")
		s.restart()
		s.await("name:1", "Grace")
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

	t.Run("tables that publishing would break", func(t *testing.T) {
		s := logStack(t, server, mapped("keyless")+mapped("deferred")+mapped("nothing")+mapped("unlogged")+mapped("parts"),
			"CREATE TABLE keyless (id int NOT NULL UNIQUE, v int)", "CREATE TABLE deferred (id int PRIMARY KEY DEFERRABLE, v int)",
			"CREATE TABLE nothing (id int PRIMARY KEY, v int)", "ALTER TABLE nothing REPLICA IDENTITY NOTHING",
			"CREATE UNLOGGED TABLE unlogged (id int PRIMARY KEY, v int)",
			"CREATE TABLE parts (id int NOT NULL UNIQUE, v int) PARTITION BY HASH (id)")
		output := s.refused("install", "ALTER TABLE public.keyless REPLICA IDENTITY FULL", "ALTER TABLE public.deferred REPLICA IDENTITY FULL",
			"ALTER TABLE public.nothing REPLICA IDENTITY DEFAULT", "ALTER TABLE public.unlogged SET LOGGED", `ALTER TABLE public.parts ADD PRIMARY KEY ("id")`)
		s.db.Expect("SELECT count(*) FROM pg_publication", "0")
		s.mend(output)
		s.start()
		for _, table := range []string{"keyless", "deferred", "nothing", "unlogged"} {
			s.change("INSERT INTO "+table+" VALUES (1, 1)", table+":1", "1")
			s.change("UPDATE "+table+" SET id = 2", table+":1", none)
		}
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
	server := startPostgres(t, "max_slot_wal_keep_size=1MB")
	s := logStack(t, server, "").start()
	s.cache("name:1", "Ada")
	s.proxy.Kill()
	s.awaitSQL("(SELECT NOT active" + ownSlot + ")")
	for range 3 {
		s.db.Run("UPDATE users SET name = 'Grace' WHERE id = 1", "SELECT pg_switch_wal()", "CHECKPOINT")
	}
	s.refused("check", "max_slot_wal_keep_size", "throughline install")
	s.start().await("name:1", "Grace")

	server.Kill()
	server.Start()
	testserver.Eventually(t, "a connection", func() bool { return s.db.Ping() == nil })
	s.change("UPDATE users SET name = 'Joan' WHERE id = 1", "name:1", "Joan")
}
