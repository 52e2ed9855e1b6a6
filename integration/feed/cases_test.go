package feed

import (
	"strings"
	"time"

	"github.com/throughline/throughline/integration/harness"
)

const none = harness.Nil

// A testCase starts with the users table, its own, and a proxy that follows the feed.
type testCase struct {
	name   string
	on     string // dialects, or feeds such as mysql_log; empty for all
	tables []string
	keys   string
	run    func(*stack)
}

var cases = []testCase{
	{name: "rows", run: func(s *stack) {
		s.cache("name:1", "Ada", "name:2", none, "name:5", "Eve")
		s.change("UPDATE users SET name = 'Grace' WHERE id = 1", "name:1", "Grace")
		s.change("UPDATE users SET id = 2 WHERE id = 1", "name:1", none, "name:2", "Grace")
		s.change("INSERT INTO users (id, name) VALUES (1, 'Alan')", "name:1", "Alan")
		s.change("DELETE FROM users WHERE id = 5", "name:5", none)
	}},
	{name: "unique keys", run: func(s *stack) {
		s.cache("email:ada@x", "1", "email:eve@x", "5", "email:new@x", none, "email:late@x", none)
		s.change("UPDATE users SET email = 'new@x' WHERE id = 1", "email:ada@x", none, "email:new@x", "1")
		s.change("INSERT INTO users (id, email) VALUES (7, 'late@x')", "email:late@x", "7")
		s.change("UPDATE users SET email = 'ada@x' WHERE id = 5", "email:ada@x", "5", "email:eve@x", none)
		s.change("UPDATE users SET email = NULL WHERE id = 5", "email:ada@x", none)
		s.change("DELETE FROM users WHERE id = 7", "email:late@x", none)
	}},
	{name: "early event", run: func(s *stack) {
		s.cache("name:1", "Ada")
		release := s.hold(s, "UPDATE users SET name = 'Grace' WHERE id = 1")
		s.cache("name:1", "Ada") // a refill, had the event been acted on
		release()
		s.await("name:1", "Grace")
	}},
	{name: "truncate", run: func(s *stack) {
		s.cache("name:1", "Ada", "name:5", "Eve", "email:ada@x", "1")
		statement := "TRUNCATE TABLE users"
		if s.dialect == sqlite {
			statement = "DELETE FROM users"
		}
		s.change(statement, "name:1", none, "name:5", none, "email:ada@x", none)
	}},
	{name: "unmapped table without a key", tables: []string{"CREATE TABLE notes (v int)", "INSERT INTO notes VALUES (1), (2)"}, run: func(s *stack) {
		s.db.Run("UPDATE notes SET v = 3 WHERE v = 1", "DELETE FROM notes WHERE v = 2")
		s.db.Expect("SELECT sum(v) FROM notes", "3")
	}},
	{name: "cascade", keys: mapped("parents") + mapped("children"), tables: []string{
		"CREATE TABLE parents (id int PRIMARY KEY, v int)", "INSERT INTO parents VALUES (1, 1)",
		"CREATE TABLE children (id int PRIMARY KEY, v int, FOREIGN KEY (v) REFERENCES parents (id) ON DELETE CASCADE)",
		"INSERT INTO children VALUES (9, 1)",
	}, run: func(s *stack) {
		s.cache("children:9", "1")
		statement := "DELETE FROM parents"
		if s.dialect == sqlite {
			statement = "PRAGMA foreign_keys = ON; " + statement
		}
		s.change(statement, "children:9", none)
	}},
	{name: "cascade from an unmapped table", on: "postgres mysql", keys: mapped("children"), tables: []string{
		"CREATE TABLE parents (id int PRIMARY KEY)", "INSERT INTO parents VALUES (1)",
		"CREATE TABLE children (id int PRIMARY KEY, v int, FOREIGN KEY (v) REFERENCES parents (id) ON DELETE CASCADE)",
		"INSERT INTO children VALUES (9, 1)",
	}, run: func(s *stack) {
		s.cache("children:9", "1")
		s.change("DELETE FROM parents", "children:9", none)
	}},
	{name: "largest unsigned key", on: "mysql", keys: mapped("big"), tables: []string{
		"CREATE TABLE big (id bigint unsigned PRIMARY KEY, v int)", "INSERT INTO big VALUES (18446744073709551615, 1)",
	}, run: func(s *stack) {
		s.cache("big:18446744073709551615", "1")
		s.change("UPDATE big SET v = 2", "big:18446744073709551615", "2")
	}},
	{name: "partitions", on: "postgres", keys: mapped("parts"), tables: []string{
		"CREATE TABLE parts (id int PRIMARY KEY, v int) PARTITION BY RANGE (id)",
		"CREATE TABLE low PARTITION OF parts FOR VALUES FROM (0) TO (10)",
		"CREATE TABLE high (v int, id int NOT NULL)", "ALTER TABLE parts ATTACH PARTITION high FOR VALUES FROM (10) TO (20)",
		"INSERT INTO parts VALUES (1, 1), (2, 1), (11, 1)",
	}, run: func(s *stack) {
		s.cache("parts:1", "1", "parts:2", "1", "parts:11", "1", "parts:12", none, "parts:21", none)
		s.change("UPDATE parts SET v = 2", "parts:1", "2", "parts:2", "2", "parts:11", "2")
		s.change("UPDATE parts SET id = 12 WHERE id = 2", "parts:2", none, "parts:12", "2")
		s.change("TRUNCATE low", "parts:1", none, "parts:11", "2", "parts:21", none)
		s.change("CREATE TABLE late PARTITION OF parts FOR VALUES FROM (20) TO (30); INSERT INTO late VALUES (21, 1)", "parts:21", "1")
		s.change("UPDATE late SET v = 2", "parts:21", "2", "parts:11", "2")
		s.change("DROP TABLE high", "parts:11", none)
	}},
	{name: "column dropped while stopped", run: func(s *stack) {
		s.cache("name:1", "Ada", "name:5", "Eve")
		s.proxy.Kill()
		s.db.Run("UPDATE users SET name = 'Grace' WHERE id = 1", "ALTER TABLE users DROP COLUMN spare", "UPDATE users SET name = 'Alan' WHERE id = 5")
		s.restart()
		s.await("name:1", "Grace", "name:5", "Alan")
		s.change("UPDATE users SET name = 'Joan' WHERE id = 1", "name:1", "Joan")
	}},
	{name: "takeover after death", run: func(s *stack) { takeOver(s, s.proxy.Kill) }},
	{name: "takeover after a freeze", run: func(s *stack) {
		frozen := s.proxy
		takeOver(s, func() { s.freezeBetweenStatements(frozen) })
		frozen.Resume()
		s.client = frozen.Client()
		s.await("name:1", "Grace")
		s.change("UPDATE users SET name = 'Joan' WHERE id = 1", "name:1", "Joan")
	}},
	{name: "idle proxies lock out no writer", on: "sqlite", run: func(s *stack) {
		s.serve()
		s.cache("name:1", "Ada")
		s.change("UPDATE users SET name = 'Grace' WHERE id = 1", "name:1", "Grace")
		s.awaitSQL("NOT EXISTS (SELECT 1 FROM throughline_outbox)")
		s.awaitNoLocks(2500 * time.Millisecond) // longer than any of a proxy's periods
		s.proxy.Pause()
		defer s.proxy.Resume()
		s.db.Run("UPDATE users SET name = 'Joan' WHERE id = 1")
	}},
	{name: "install and uninstall twice", run: func(s *stack) {
		s.succeed("install")
		if output := s.succeed("install", "--print"); strings.Contains(output, "CREATE") {
			s.t.Errorf("a second install would run:\n%s", output)
		}
		s.cache("name:1", "Ada")
		s.change("UPDATE users SET name = 'Grace' WHERE id = 1", "name:1", "Grace")
		s.succeed("uninstall") // under the follower's feet
		s.succeed("uninstall")
		s.proxy.Kill()
		s.db.Run("UPDATE users SET name = 'Joan' WHERE id = 1")
		s.db.Expect(leftovers[s.dialect], "0")
		harness.Contains(s.t, s.succeed("install", "--print"), "CREATE")
		s.refused("check", "throughline install")
		s.start().await("name:1", "Joan") // a gap
	}},
}

var leftovers = map[dialect]string{
	postgres: `SELECT count(*) FROM (SELECT relname FROM pg_class UNION ALL SELECT tgname FROM pg_trigger UNION ALL SELECT proname FROM pg_proc
		UNION ALL SELECT pubname FROM pg_publication UNION ALL SELECT slot_name FROM pg_replication_slots WHERE database = current_database()) x
		WHERE relname LIKE 'throughline%'`,
	mysql: `SELECT count(*) FROM (SELECT table_name AS name FROM information_schema.tables WHERE table_schema = database()
		UNION ALL SELECT trigger_name FROM information_schema.triggers WHERE trigger_schema = database()) x WHERE name LIKE 'throughline%'`,
	sqlite: `SELECT count(*) FROM sqlite_schema WHERE name LIKE 'throughline%'`,
}

// takeOver stops the follower, and writes while nobody follows.
func takeOver(s *stack, stop func()) {
	second := s.serve()
	s.client = second.Client()
	s.cache("name:5", "Eve")
	s.change("UPDATE users SET name = 'Alan' WHERE id = 5", "name:5", "Alan")
	if follows(second) {
		s.t.Fatal("two proxies follow the feed")
	}
	s.cache("name:1", "Ada", "name:2", none)
	stop()
	stopped := time.Now()
	s.db.Run("UPDATE users SET name = 'Grace' WHERE id = 1", "INSERT INTO users (id, name) VALUES (2, 'Mary')")
	s.await("name:1", "Grace", "name:2", "Mary")
	if took := time.Since(stopped); took > 10*time.Second {
		s.t.Errorf("the takeover took %v", took)
	}
	s.use(second)
}
