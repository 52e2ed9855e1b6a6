package binlog

import (
	"fmt"
	"testing"

	"github.com/throughline/throughline/internal/testserver"
	"github.com/throughline/throughline/schema"
)

func TestRowsAndStatements(t *testing.T) {
	f := setUp(t, testserver.SharedMySQL(t), users, "CREATE TABLE throughline_other (id int)").start()
	elsewhere := setUp(t, testserver.SharedMySQL(t), users)
	f.exec("INSERT INTO users VALUES (1, 'a', 1), (2, 'b', NULL)", "UPDATE users SET id = 3 WHERE id = 1",
		"DELETE FROM users WHERE id = 2", "INSERT INTO throughline_other VALUES (1)")
	elsewhere.exec("INSERT INTO users VALUES (9, 'a', 1)", "TRUNCATE users")
	f.expect("users >1", "users >2", "users 1>3", "users 2>")

	f.exec("SET binlog_row_image = MINIMAL", "UPDATE users SET name = 'c'", "DELETE FROM users", "SET binlog_row_image = FULL")
	f.expect("users 3>3", "users 3>")
	f.exec("TRUNCATE users", "CREATE TABLE old (id int PRIMARY KEY) ENGINE=MyISAM", "INSERT INTO old VALUES (1)")
	f.expect("users", "old")
	f.exec("ALTER TABLE users MODIFY n int FIRST")
	f.expect("users")
	f.exec("INSERT INTO users (id, n) VALUES (4, 5)")
	f.expect("users >4")
	f.exec("RENAME TABLE users TO people")
	f.expect("users", "people")
	f.exec("SET binlog_format = STATEMENT", "UPDATE people SET name = 'd'")
	f.expect("all")
}

func TestXAIsDeliveredAtItsCommit(t *testing.T) {
	t.Parallel()
	f := setUp(t, testserver.SharedMySQL(t), users).start()
	f.exec("XA START 'x'", "INSERT INTO users VALUES (1, 'a', 1)", "XA END 'x'", "XA PREPARE 'x'")
	f.drain()
	f.exec("XA COMMIT 'x'")
	f.expect("users")
}

func TestCascades(t *testing.T) {
	t.Parallel()
	f := setUp(t, testserver.SharedMySQL(t), users, "INSERT INTO users VALUES (1, 'a', 1)",
		"CREATE TABLE orders (id int PRIMARY KEY, u int, FOREIGN KEY (u) REFERENCES users (id) ON DELETE CASCADE ON UPDATE CASCADE)",
		"CREATE TABLE items (id int PRIMARY KEY, o int, FOREIGN KEY (o) REFERENCES orders (id) ON DELETE SET NULL)",
		"CREATE TABLE notes (id int PRIMARY KEY, u int, FOREIGN KEY (u) REFERENCES users (id))").start()
	f.exec("UPDATE users SET name = 'b'")
	f.expect("users 1>1")
	f.exec("UPDATE users SET id = 2")
	f.expect("users 1>2", "orders", "items")
	f.exec("DELETE FROM users")
	f.expect("users 2>", "orders", "items")

	f.exec("INSERT INTO users (id) VALUES (1)")
	f.awaitSaved()
	f.stop()
	f.exec("DELETE FROM users", "RENAME TABLE users TO people")
	f.follow()
	f.expect("users", "people", "orders", "items", "all") // the last, as other tables are covered now
}

// Each key is spelled as the database layer reads it, or else left out.
func TestKeys(t *testing.T) {
	t.Parallel()
	f := setUp(t, testserver.SharedMySQL(t)).start()
	type key struct {
		sqlType, value string
		sure           bool
	}
	keys := []key{
		{"bigint unsigned", "18446744073709551615", true}, {"bigint", "-9223372036854775808", true},
		{"int unsigned", "4294967295", true}, {"mediumint unsigned", "16777215", true}, {"mediumint", "-1", true},
		{"smallint(5) zerofill", "7", true}, {"tinyint unsigned", "255", true}, {"tinyint(1)", "1", true},
		{"decimal(8,3)", "-0.5", true}, {"decimal(8,0)", "0", true}, {"decimal(8,2) zerofill", "10", true},
		{"varchar(9) CHARACTER SET latin1", "'Café €'", true}, {"varchar(9) CHARACTER SET latin1", "X'81'", false},
		{"char(100) CHARACTER SET utf8mb4", "'Añ😀 '", true}, {"varchar(9) COLLATE utf8mb4_bin", "'a '", true},
		{"varchar(9) CHARACTER SET utf16", "'a'", false},
		{"binary(4)", "X'FF0001'", true}, {"varbinary(4)", "X'FF00'", true},
		{"enum('a','it''s, b')", "2", true}, {"set('a','b')", "3", false}, {"double", "0.1", false},
		{"date", "'2024-02-29'", true}, {"datetime(3)", "'2024-02-29 01:02:03.400'", true}, {"timestamp", "'2024-02-29 01:02:03'", true},
	}
	if f.mariadb {
		keys = append(keys, key{"uuid", "'123e4567-e89b-12d3-a456-426614174000'", true}, key{"uuid", "'123e4567-e89b-42d3-a456-426614174001'", true})
	}
	for i, k := range keys {
		name := fmt.Sprint("t", i)
		f.exec(fmt.Sprintf("CREATE TABLE %s (other text, id %s PRIMARY KEY)", name, k.sqlType))
		f.drain()
		f.exec(fmt.Sprintf("INSERT INTO %s (id) VALUES (%s)", name, k.value))
		got, sure := f.drain()[0].After["id"]
		if sure != k.sure {
			t.Errorf("%v: got %+v", k, got)
		} else if sure {
			index := must(f.db.Describe(t.Context(), name)).Primary
			key := schema.NewRow(got)
			if stored := index.Key(must(f.db.Load(t.Context(), index, []schema.Row{key}))[0]); stored != key {
				t.Errorf("%v: got %q, but the database has %q", k, key, stored)
			}
		}
	}
}

// The log does not tell the length of these columns' values, so what follows them may be misread.
func TestRowsThatCannotBeDecodedForSure(t *testing.T) {
	t.Parallel()
	f := setUp(t, testserver.StartMySQL(t, "--loose-mysql56-temporal-format=OFF", "--default-time-zone=+00:00")).start()
	for _, c := range []struct {
		column, value string
		sure          bool // on MariaDB
	}{
		{"timestamp(6) NULL", "'2024-02-29 01:02:03.123456'", false}, {"datetime(3)", "'2024-02-29 01:02:03.4'", false},
		{"time(6)", "'01:02:03.000001'", false}, {"varchar(300) /*M! COMPRESSED */", "NULL", false},
		{"timestamp NULL", "'2024-02-29 01:02:03'", true}, {"datetime", "'2024-02-29 01:02:03'", true},
	} {
		f.exec("DROP TABLE IF EXISTS t", "CREATE TABLE t (id int PRIMARY KEY, c "+c.column+", n int)",
			fmt.Sprintf("INSERT INTO t VALUES (1, %s, 0), (2, %[1]s, 0), (3, %[1]s, 0)", c.value))
		f.drain()
		f.Log(c.column)
		f.exec("UPDATE t SET n = 1")
		if c.sure || !f.mariadb {
			f.expect("t 1>1", "t 2>2", "t 3>3")
		} else {
			f.expect("t")
		}
	}
}

func TestALongKeyIsLeftOut(t *testing.T) {
	t.Parallel()
	f := setUp(t, testserver.SharedMySQL(t), "CREATE TABLE pages (id int PRIMARY KEY, url varchar(9000), UNIQUE (url(99)))").start()
	f.exec("INSERT INTO pages VALUES (1, REPEAT('a', 4096)), (2, REPEAT('b', 4097))")
	if events := f.drain(); len(events) != 2 || len(events[0].After) != 2 || len(events[1].After) != 1 {
		t.Errorf("got %.9v", events)
	}
}

func TestLargeAndCompressedTransactions(t *testing.T) {
	f := setUp(t, testserver.StartMySQL(t), users).start()
	f.exec(f.pick("SET GLOBAL log_bin_compress = ON, GLOBAL log_bin_compress_min_len = 10", "SET binlog_transaction_compression = ON"),
		"INSERT INTO users VALUES (1, REPEAT('a', 9000), NULL)", "UPDATE users SET id = 2")
	f.expect("users >1", "users 1>2")
	for i := range 15 {
		f.exec(fmt.Sprintf("INSERT INTO users (id) SELECT id + %d FROM users", 1<<i))
	}
	f.drain()
	f.exec("UPDATE users SET name = 'b'")
	f.expect("users")
	f.exec("TRUNCATE TABLE users")
	f.expect("users")
}
