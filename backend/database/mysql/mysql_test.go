package mysql_test

import (
	"strings"
	"testing"

	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/backend/database/dbtest"
	"github.com/throughline/throughline/backend/database/mysql"
	"github.com/throughline/throughline/internal/testserver"
	"github.com/throughline/throughline/schema"
)

func TestMain(m *testing.M) { testserver.Main(m) }

func connect(t testing.TB, address string) database.DB {
	db, err := mysql.Open(t.Context(), address)
	dbtest.Check(t, err)
	t.Cleanup(func() { _ = db.Close() })
	return db
}

func open(t testing.TB, statements ...string) database.DB {
	return connect(t, testserver.SharedMySQL(t).NewDatabase(t, statements...))
}

// standard turns the suite's SQL into MySQL's.
var standard = strings.NewReplacer(
	" text UNIQUE", " varchar(99) UNIQUE", "a text, b text", "a varchar(99), b varchar(99)", `%s" text`, `%s" varchar(99)`,
	"code text", "code varchar(99)", "note text", "note longtext", " bytea", " blob", " timestamp", " datetime(6)",
	"CONSTRAINT sane", ", CONSTRAINT sane", " DEFERRABLE INITIALLY DEFERRED", "",
	"REFERENCES p", "REFERENCES p (pid)", "REFERENCES a", "REFERENCES a (id)", "REFERENCES b", "REFERENCES b (id)",
	"UNIQUE INDEX partly ON c (v) WHERE b > 0", "INDEX partly ON c (b)", "UNIQUE INDEX folded ON c (b, lower(v))", "INDEX folded ON c (b, v(9))",
	"code text NOT NULL, v text", "code varchar(99) NOT NULL, v text")

func TestConformance(t *testing.T) {
	t.Parallel()
	d := dbtest.Dialect{
		Serial: "integer AUTO_INCREMENT PRIMARY KEY",
		Values: []dbtest.Value{
			{Type: "bigint unsigned", In: "18446744073709551615"}, {Type: "int(6) zerofill", In: "42"}, {Type: "decimal(8,2) zerofill", In: "0.50"},
			{Type: "mediumint", In: "-8388608"}, {Type: "bit(64)", In: "18446744073709551615"}, {Type: "bit(3)", In: "5"}, {Type: "bit(1)", In: "true"},
			{Type: "tinyint(1)", In: "5"}, {Type: "year", In: "2024"}, {Type: "float", In: "1.2345678"}, {Type: "float", In: "3.4028235e+38"},
			{Type: "decimal(65,30)", In: "12345678901234567890123456789012345.123456789012345678901234567890"},
			{Type: "char(4)", In: "ab"}, {Type: "binary(3)", In: "a", Out: "a\x00\x00"}, {Type: "varchar(9) CHARSET latin1", In: "é€"}, {Type: "text", In: "😀\x00"},
			{Type: "enum('ok','2')", In: "2"}, {Type: "set('a','b')", In: "b,a", Out: "a,b"}, {Type: "time(1)", In: "-838:59:58.5"},
			{Type: "TIMESTAMP(6) NULL", In: "2024-01-02T11:04:05.000001+08:00", Out: "2024-01-02T03:04:05.000001Z"},
			{Type: "datetime", In: "2024-01-02T03:04:05.6Z", Out: "2024-01-02T03:04:06Z"}, {Type: "datetime", In: "0000-00-00 00:00:00"}, {Type: "date", In: "0000-00-00"},
		},
		Refusals: []dbtest.Refusal{
			{Type: "varchar(3)", In: "abcd"}, {Type: "varbinary(3)", In: "abcd"}, {Type: "tinytext", In: strings.Repeat("x", 256)}, {Type: "text", In: "\xff"},
			{Type: "varchar(9) CHARSET latin1", In: "😀"}, {Type: "enum('a','b')", In: "c"}, {Type: "enum('a','b')", In: "1"}, {Type: "set('a','b')", In: "a,c"},
			{Type: "bit(3)", In: "8"}, {Type: "int unsigned", In: "-1"}, {Type: "year", In: "24"}, {Type: "float", In: "1e39"}, {Type: "double", In: "NaN"},
			{Type: "decimal(8,2)", In: "NaN"}, {Type: "date", In: "2023-02-30"}, {Type: "date", In: "2023-02-03x"}, {Type: "TIMESTAMP NULL", In: "1960-01-01T00:00:00Z"},
		},
	}
	const skip = "IF %.v = 'skip' THEN SIGNAL SQLSTATE '45000'; END IF; "
	const write = skip + "IF new.v = 'move' THEN SET new.id = new.id + 100; END IF; "
	for event, body := range map[string]string{
		"INSERT": strings.ReplaceAll(write, "%", "new"), "UPDATE": strings.ReplaceAll(write, "%", "new"), "DELETE": strings.ReplaceAll(skip, "%", "old"),
	} {
		d.Triggers = append(d.Triggers, "CREATE TRIGGER on"+event+" BEFORE "+event+" ON t FOR EACH ROW BEGIN "+body+"END")
	}
	collation := "utf8mb4_0900_bin"
	if testserver.SharedMySQL(t).MariaDB {
		collation = "utf8mb4_nopad_bin"
		d.Values = append(d.Values, dbtest.Value{Type: "uuid", In: "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"}, dbtest.Value{Type: "inet6", In: "::1"})
	}
	d.Open = func(t testing.TB, statements ...string) database.DB {
		all := []string{"SET sql_mode = 'ANSI_QUOTES'", "ALTER DATABASE COLLATE " + collation}
		for _, s := range statements {
			all = append(all, standard.Replace(s))
		}
		return open(t, all...)
	}
	dbtest.Run(t, d)
}

// Each case is a key's type, a stored key, spellings that find it and others that do not.
func TestKeys(t *testing.T) {
	t.Parallel()
	type keyCase struct {
		typ, stored  string
		same, others []string
	}
	cases := []keyCase{
		{"varchar(4) COLLATE utf8mb4_general_ci", "José", []string{"JOSE", "josé  "}, []string{"Joséx", "0"}},
		{"char(4) COLLATE utf8mb4_bin", "ab", []string{"ab "}, []string{"AB"}},
		{"varchar(4) CHARSET latin1", "é?", []string{"É?"}, []string{"é😀", "é日"}},
		{"varchar(4) CHARSET utf8mb3", "a?", []string{"A?"}, []string{"a😀"}},
		{"varchar(4)", "12", nil, []string{"12ab", "012", "12.0"}},
		{"bigint unsigned", "18446744073709551615", nil, []string{"18446744073709551614", "-1", "18446744073709551616"}},
		{"int(5) zerofill", "12", nil, []string{"12ab", "1.2e1"}},
		{"binary(3)", "\xff'\x00", nil, []string{"\xff'"}},
		{"varbinary(3)", "a ", nil, []string{"a", "A ", "a \x00"}},
		{"decimal(30,0)", "99999999999999999999999999999", []string{"099999999999999999999999999999.0"}, []string{"99999999999999999999999999998", "1e99", "NaN"}},
		{"float", "0.1", []string{"1e-1"}, []string{"0.1x", "0.10001"}},
		{"enum('b','a')", "b", []string{"B"}, []string{"1", "a", "c"}},
		{"bit(9)", "300", nil, []string{"44", "999"}},
		{"boolean", "true", nil, []string{"false", "truer"}},
		{"year", "2024", nil, []string{"24"}},
		{"date", "2024-01-02", nil, []string{"2024-01-02x", "2024-13-45"}},
		{"timestamp(6)", "2024-01-02T03:04:05.000001Z", []string{"2024-01-02T11:04:05.000001+08:00"}, []string{"2024-01-02T03:04:05.0000011Z", "0"}},
	}
	if testserver.SharedMySQL(t).MariaDB {
		cases = append(cases, keyCase{"uuid", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", nil, []string{"a0eebc99"}})
	}
	for _, c := range cases {
		t.Run(c.typ, func(t *testing.T) {
			x := dbtest.Describe(t, open(t, "CREATE TABLE t (id "+c.typ+" PRIMARY KEY, n int)"), "t")
			_, err := x.Insert("id", dbtest.Row(c.stored))
			dbtest.Check(t, err)
			row := dbtest.Row(c.stored, "1")
			rows, err := x.Update("n", dbtest.Keys(c.stored), dbtest.Row("1"))
			dbtest.Check(t, err)
			dbtest.Want(t, rows, row)

			keys := dbtest.Keys(c.others...)
			want := make([]schema.Row, len(c.others))
			for _, spelling := range append(c.same, c.stored) {
				keys = append(keys, dbtest.Row(spelling))
				want = append(want, row)
			}
			for i, key := range keys {
				dbtest.Want(t, x.Load(key), want[i])
			}
			dbtest.Want(t, x.Load(keys...), want...)
			tx := x.Begin()
			rows, err = tx.Lock(t.Context(), x.Primary, keys)
			dbtest.Check(t, err)
			dbtest.Want(t, rows, want...)
			tx.Rollback()
			dbtest.Check(t, x.Delete(dbtest.Row(c.stored)))
			dbtest.Want(t, x.Load(dbtest.Row(c.stored)), "")
		})
	}
}

func TestGeneratedAndPrefixKeys(t *testing.T) {
	t.Parallel()
	x := dbtest.Describe(t, open(t, "CREATE TABLE t (id serial PRIMARY KEY, url text, UNIQUE (url(3)))"), "t")
	rows, err := x.Insert("id,url", dbtest.Row("0", "zero"), dbtest.Row(dbtest.Null, dbtest.Null))
	dbtest.Check(t, err)
	dbtest.Want(t, rows, dbtest.Row("0", "zero"), dbtest.Row("1", dbtest.Null))
	rows, err = x.Insert("url", dbtest.Keys("bbb1", "aaa1")...)
	dbtest.Check(t, err)
	dbtest.Want(t, rows, dbtest.Row("2", "bbb1"), dbtest.Row("3", "aaa1"))
	for url, taken := range map[string]bool{"aaa1": true, "aaa2": false} {
		_, err = x.Insert("url", dbtest.Row(url))
		if dbtest.Rejected(t, err, "url").Duplicate != taken {
			t.Errorf("%s: Duplicate is %v", url, !taken)
		}
	}
	rows, err = x.Begin().Lock(t.Context(), x.Unique[0], dbtest.Keys("aaa2", "AAA1", "aaa", "zero"))
	dbtest.Check(t, err)
	dbtest.Want(t, rows, "", dbtest.Row("3", "aaa1"), "", dbtest.Row("0", "zero"))
}

func TestCatalog(t *testing.T) {
	t.Parallel()
	db := open(t, "CREATE TABLE old (id int PRIMARY KEY) ENGINE=MyISAM", "CREATE TABLE `a.b` (id int PRIMARY KEY, doc json, n int, KEY (n))",
		"CREATE TABLE child (id int PRIMARY KEY, FOREIGN KEY (id) REFERENCES `a.b` (id) ON UPDATE CASCADE)")
	if _, err := db.Describe(t.Context(), "old"); err == nil || !strings.Contains(err.Error(), "ENGINE=InnoDB") {
		t.Errorf("describing a MyISAM table: %v", err)
	}
	x := dbtest.Describe(t, db, dbtest.Describe(t, db, "a.b").ID())
	if plain := x.Where(func(c *schema.Column) bool { return c.Plain }); plain != "n" || x.Columns[1].Kind != schema.JSON {
		t.Errorf("plain columns %s, doc %+v", plain, x.Columns[1])
	}
	if len(x.Cascades) != 1 || x.Cascades[0].OnDelete || strings.Join(x.Cascades[0].OnUpdate, ",") != "id" {
		t.Errorf("cascades %v", x.Cascades)
	}
}
