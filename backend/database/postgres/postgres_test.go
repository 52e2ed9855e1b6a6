package postgres_test

import (
	"net/url"
	"strconv"
	"strings"
	"testing"

	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/backend/database/dbtest"
	"github.com/throughline/throughline/backend/database/postgres"
	"github.com/throughline/throughline/internal/testserver"
	"github.com/throughline/throughline/schema"
)

func TestMain(m *testing.M) { testserver.Main(m) }

// prelude gives each database awkward defaults and some types of its own.
const prelude = `DO $$ DECLARE s text; BEGIN
	FOREACH s IN ARRAY ARRAY['TimeZone = "Asia/Shanghai"', 'DateStyle = German', 'bytea_output = escape', 'extra_float_digits = -3',
		'IntervalStyle = iso_8601', 'lc_monetary = "C"', 'default_transaction_isolation = serializable'] LOOP
		EXECUTE format('ALTER DATABASE %I SET %s', current_database(), s);
	END LOOP; END $$;
	CREATE TYPE mood AS ENUM ('ok', 'sad'); CREATE DOMAIN code AS varchar(3) CHECK (VALUE <> 'bad'); CREATE DOMAIN feeling AS mood;
	CREATE SCHEMA ext; CREATE EXTENSION citext SCHEMA ext`

func create(t testing.TB, statements ...string) string {
	return testserver.SharedPostgres(t).NewDatabase(t, append([]string{prelude}, statements...)...)
}

func open(t testing.TB, statements ...string) database.DB {
	return connect(t, create(t, statements...))
}

func connect(t testing.TB, address string) database.DB {
	db, err := postgres.Open(t.Context(), address)
	dbtest.Check(t, err)
	t.Cleanup(func() { _ = db.Close() })
	return db
}

// via returns address with another host, and no sslmode.
func via(t testing.TB, address, host string) string {
	u, err := url.Parse(address)
	dbtest.Check(t, err)
	u.Host = host
	u.RawQuery = ""
	return u.String()
}

var dialect = dbtest.Dialect{
	Open: open, Serial: "serial PRIMARY KEY",
	Values: []dbtest.Value{
		{Type: "real", In: "1.2345678"}, {Type: "float8", In: "NaN"}, {Type: "real", In: "-Infinity"},
		{Type: "numeric", In: "123456789012345678901234567890.10"}, {Type: "char(4)", In: "ab", Out: "ab  "}, {Type: "bit(3)", In: "101"},
		{Type: "jsonb", In: `{"a":1}`, Out: `{"a": 1}`}, {Type: "uuid", In: "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"},
		{Type: "timestamptz", In: "2024-01-02T03:04:05.000001Z"}, {Type: "timestamptz", In: "-infinity"},
		{Type: "timestamptz", In: "0044-03-15 12:00:00+00 BC"}, {Type: "timestamptz", In: "12345-01-01 00:00:00+00"},
		{Type: "time", In: "24:00:00"}, {Type: "timetz", In: "01:02:03+04"}, {Type: "interval", In: "-1 days +02:03:04.5"},
		{Type: "mood", In: "sad"}, {Type: "code", In: "abc"}, {Type: "ext.citext", In: "Ann"}, {Type: "inet", In: "10.0.0.1"},
		{Type: "money", In: "1234.5", Out: "$1,234.50"}, {Type: "text[]", In: `{"a b",NULL,"\""}`}, {Type: "int[]", In: "{{1,2},{3,4}}"},
		{Type: "timestamptz[]", In: `{"2024-01-02 03:04:05+00"}`}, {Type: "float8[]", In: "{0.30000000000000004}"},
		{Type: "bytea[]", In: `{"\\x00ff"}`}, {Type: "tstzrange", In: `["2024-01-02 03:04:05+00",)`},
	},
	Refusals: []dbtest.Refusal{
		{Type: "varchar(3)", In: "abcd"}, {Type: "char(3)", In: "abcd"}, {Type: "bit(3)", In: "1010"}, {Type: "varchar(3)[]", In: "{abcd}"},
		{Type: "code", In: "abcd"}, {Type: "code", In: "bad"}, {Type: "code[]", In: "{abcd}"}, {Type: "name", In: strings.Repeat("x", 64)},
		{Type: "mood", In: "glad"}, {Type: "date", In: "2023-02-30"}, {Type: "text", In: "a\x00"}, {Type: "smallint", In: "40000"},
	},
	Triggers: []string{
		`CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
			IF coalesce(new.v, old.v) = 'skip' THEN RETURN NULL; END IF;
			IF new.v = 'move' THEN new.id = new.id + 100; END IF;
			RETURN coalesce(new, old); END $$`,
		"CREATE TRIGGER f BEFORE INSERT OR UPDATE OR DELETE ON t FOR EACH ROW EXECUTE FUNCTION f()",
	},
}

func TestConformance(t *testing.T) {
	t.Parallel()
	dbtest.Run(t, dialect)
}

func TestCatalog(t *testing.T) {
	t.Parallel()
	db := open(t, `CREATE TABLE ext.ids (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, v text);
		CREATE COLLATION folded (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
		CREATE TABLE keyed (f feeling PRIMARY KEY, e ext.citext UNIQUE, n text, extra text);
		CREATE UNIQUE INDEX ON keyed (n COLLATE folded) INCLUDE (extra);
		INSERT INTO keyed VALUES ('ok', 'Ann', 'Ann', '');
		CREATE TABLE parts (id int PRIMARY KEY, free int, checked int) PARTITION BY HASH (id);
		CREATE TABLE part PARTITION OF parts (CHECK (checked > 0)) FOR VALUES WITH (MODULUS 1, REMAINDER 0)`)
	dbtest.GeneratedIDs(t, dbtest.Describe(t, db, "ext.ids"))

	keyed := dbtest.Describe(t, db, "keyed")
	ann := dbtest.Row("ok", "Ann", "Ann", "")
	dbtest.Want(t, keyed.Load(dbtest.Keys("glad", "ok")...), "", ann)
	for _, index := range keyed.Unique {
		rows, err := db.Load(t.Context(), index, dbtest.Keys("ANN", "ann"))
		dbtest.Check(t, err)
		dbtest.Want(t, rows, ann, ann)
	}
	parts := dbtest.Describe(t, db, "parts")
	exact := keyed.Where(func(c *schema.Column) bool { return c.Exact })
	plain := parts.Where(func(c *schema.Column) bool { return c.Plain })
	if len(keyed.Unique) != 2 || exact != "extra" || plain != "free" {
		t.Errorf("%d unique indexes, exact columns %s, plain columns %s", len(keyed.Unique), exact, plain)
	}
	_, err := parts.Insert("id", dbtest.Keys("1", "1")...)
	dbtest.Rejected(t, err, "id")
}

func BenchmarkBatch(b *testing.B) {
	x := dbtest.Describe(b, open(b, "CREATE TABLE t AS SELECT generate_series(1, 100000) id, 0 n; ALTER TABLE t ADD PRIMARY KEY (id); ANALYZE t"), "t")
	for _, size := range []int{1, 1000} {
		keys := make([]schema.Row, size)
		for i := range keys {
			keys[i] = dbtest.Row(strconv.Itoa(1 + i*97))
		}
		b.Run("load "+strconv.Itoa(size), func(b *testing.B) {
			for b.Loop() {
				x.Load(keys...)
			}
		})
		b.Run("write "+strconv.Itoa(size), func(b *testing.B) {
			for b.Loop() {
				_, err := x.Update("n", keys, keys...)
				dbtest.Check(b, err)
			}
		})
	}
}
