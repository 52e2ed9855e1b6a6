package broker

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/throughline/throughline/backend/changes"
	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/internal/testserver"
	"github.com/throughline/throughline/schema"
)

var (
	harmless = []string{
		"", "null", "default", " \r\n", `{"schema":null,"payload":null}`, `{"ts_ms":1700000000000}`,
		`{"schema":{"type":"struct"},"payload":{"ts_ms":1}}`,
		`{"status":"BEGIN","id":"571:53195829","ts_ms":1,"event_count":null,"data_collections":null}`,
		`{"status":"END","id":"571:53195832","event_count":2,"data_collections":[{"data_collection":"s.a","event_count":2}]}`,
		`{"op":"m","source":{"db":"shop","schema":"","table":""},"message":{"prefix":"p","content":"YQ=="}}`,
		`{"data":null,"database":"","isDdl":false,"sql":"update users set name = 'a'","table":"users","type":"QUERY"}`,
	}
	malformed = map[string]string{
		"\x00\x00\x00\x00\x01avro": "not a JSON object", `{"op":"c","sour`: "not a JSON object", "[]": "not a JSON object",
		"{}": "not a change event", `{"id":1,"status":"END","ts_ms":1}`: "not a change event",
		`{"op":"c","source":{"db":"shop"}}`:                       "no source.table",
		`{"op":"x","source":{"db":"shop","table":"t"}}`:           "unknown op",
		`{"op":"c","source":{"db":"shop","table":"t"},"after":1}`: "cannot unmarshal",
		`{"type":"INSERT","database":"shop","isDdl":false}`:       "no table",
	}
)

func TestMessagesWithoutRows(t *testing.T) {
	for _, body := range harmless {
		if c, err := decode([]byte(body), ""); err != nil || c.table != "" || c.ddl != "" {
			t.Errorf("%s: got %+v, %v", body, c, err)
		}
	}
	for body, want := range malformed {
		if _, err := decode([]byte(body), ""); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", body, err, want)
		}
	}
	if _, err := decode([]byte(`{"ts_ms":1}`), schema.Canal); err == nil || !strings.Contains(err.Error(), "broker.format") {
		t.Errorf("Debezium's message with format canal: %v", err)
	}
}

func (r *rig) expectEvents(cases map[string]string) {
	r.Helper()
	f := r.feed(schema.Broker{})
	r.ok(f.interpreter.open(r.Context()))
	for body, want := range cases {
		c, err := decode([]byte(body), "")
		r.ok(err)
		events, err := f.interpreter.events(r.Context(), c)
		r.ok(err)
		var got []string
		for _, e := range events {
			got = append(got, r.show(e))
		}
		slices.Sort(got)
		if strings.Join(slices.Compact(got), "; ") != want {
			r.Errorf("%s:\n got %q\nwant %q", body, got, want)
		}
	}
}

func TestPostgresEvents(t *testing.T) {
	t.Parallel()
	r := onPostgres(t)
	r.exec(`CREATE TABLE visits (id int, day date, PRIMARY KEY (id, day)) PARTITION BY RANGE (day);
		CREATE TABLE visits_all PARTITION OF visits DEFAULT;
		CREATE TABLE codes (id int PRIMARY KEY, code text NOT NULL UNIQUE);
		ALTER TABLE codes REPLICA IDENTITY USING INDEX codes_code_key;
		CREATE TABLE stamps (at timestamptz PRIMARY KEY, local timestamp UNIQUE)`)
	const ada = `{"id":9007199254740993,"email":"a@x","name":"Ada"}`
	r.expectEvents(map[string]string{
		r.event("users", "c", "null", ada, ""): "users +[email=a@x id=9007199254740993]",
		"\uFEFF" + `{"schema":{},"payload":` + r.event("users", "u", "null", `{"id":1,"email":null}`, "") + "}\r\n": "users -[id=1] +[email id=1]",
		r.event("users", "d", `{"id":1,"email":""}`, "null", ""):                                                    "users -[id=1]",
		r.event("users", "d", "null", "null", ""):                                                                   "users",
		r.event("users", "c", "null", `{"id":null,"email":"`+unavailable+`"}`, ""):                                  "users +[]",
		r.event("users", "t", "null", "null", ""):                                                                   "users",
		r.event("users", "r", "null", `{"id":1}`, `,"snapshot":"true"`):                                             "users +[id=1]",
		r.event("users", "r", "null", `{"id":1}`, `,"snapshot":"last"`):                                             "everything",
		r.event("visits_all", "c", "null", `{"id":1,"day":19782}`, ""):                                              "visits +[day=2024-02-29 id=1]; visits_all +[day=2024-02-29 id=1]",
		r.event("codes", "d", `{"id":0,"code":"a"}`, "null", ""):                                                    "codes",
		r.event("stamps", "c", "null", `{"at":"2024-02-29T10:00:00.120000Z","local":1709200800120}`, ""):            "stamps +[at=2024-02-29T10:00:00.12Z]",
		r.event("users", "c", "null", ada, `,"db":"other"`):                                                         "",
		r.event("absent'", "c", "null", ada, ""):                                                                    "",
		r.event("throughline_repairs", "c", "null", ada, ""):                                                        "",
	})
}

func TestMySQLEvents(t *testing.T) {
	t.Parallel()
	r := onMySQL(t, testserver.SharedMySQL(t))
	r.exec(`CREATE TABLE orders (id int PRIMARY KEY, email varchar(40), FOREIGN KEY (email) REFERENCES users (email) ON DELETE CASCADE ON UPDATE CASCADE);
		CREATE TABLE plain (id int PRIMARY KEY) ENGINE=MyISAM`)
	canal := func(table, kind, data, old string) string {
		return fmt.Sprintf(`{"data":%s,"database":%q,"es":1700000000000,"id":3,"isDdl":false,"old":%s,"pkNames":["id"],"sql":"","table":%q,"type":%q}`,
			data, r.name, old, table, kind)
	}
	ddl := func(database, sql string) string {
		return fmt.Sprintf(`{"data":null,"database":%q,"isDdl":true,"sql":%q,"table":"","type":"QUERY"}`, database, sql)
	}
	r.expectEvents(map[string]string{
		canal("users", "INSERT", `[{"id":"1","email":"a"},{"id":"2","email":null}]`, "null"):                                                "users +[email id=2]; users +[email=a id=1]",
		canal("users", "UPDATE", `[{"id":"2","email":"a"}]`, `[{"id":"1"}]`):                                                                "users -[email=a id=1] +[email=a id=2]",
		canal("users", "UPDATE", `[{"id":"1","email":"b"}]`, `[{"email":"a"}]`):                                                             "orders; users -[email=a id=1] +[email=b id=1]",
		canal("users", "DELETE", `[{"id":"1"}]`, "null"):                                                                                    "orders; users -[id=1]",
		canal("orders", "UPDATE", `[{"id":"1"}]`, "null"):                                                                                   "orders",
		canal("orders", "TRUNCATE", "null", "null"):                                                                                         "orders",
		canal("plain", "INSERT", `[{"id":"1"}]`, "null"):                                                                                    "plain",
		ddl(r.name, "RENAME TABLE users TO old, _users_new TO users"):                                                                       "_users_new; old; users",
		ddl("other", "DROP TABLE "+r.name+".gone, elsewhere"):                                                                               "gone",
		ddl("other", "DROP DATABASE "+r.name):                                                                                               "everything",
		ddl("other", "DROP DATABASE other"):                                                                                                 "",
		fmt.Sprintf(`{"source":{"db":%q,"table":null},"databaseName":%[1]q,"ddl":"ALTER TABLE users ADD n int","tableChanges":[]}`, r.name): "users",
		r.event("users", "u", `{"id":1,"email":"a"}`, `{"id":1,"email":"a"}`, ""):                                                           "users -[id=1] +[email=a id=1]",
	})
}

var spellings = []struct {
	kind        schema.Kind
	sqlType     string
	format      schema.Format
	value, want string // want is empty if it is unsure
}{
	{schema.Int, "int", schema.Canal, `"007"`, "7"},
	{schema.Int, "bigint", schema.Debezium, `"1234"`, ""},
	{schema.Int, "bigint", schema.Debezium, `1e3`, ""},
	{schema.Bool, "tinyint(1)", schema.Debezium, `1`, "true"},
	{schema.UUID, "uuid", schema.Debezium, `"0A0B0C0D-0000-0000-0000-000000000001"`, "0a0b0c0d-0000-0000-0000-000000000001"},
	{schema.Text, "text", schema.Debezium, `" \u00e9 "`, " é "},
	{schema.Text, "text", schema.Canal, "\"caf\xe9\"", ""},
	{schema.Text, "text", schema.Debezium, `{"a":1}`, ""},
	{schema.Bytes, "bytea", schema.Debezium, `"aGk="`, "hi"},
	{schema.Bytes, "bytea", schema.Debezium, `"6869"`, ""},
	{schema.Bytes, "binary(2)", schema.Debezium, `"aGk="`, "hi"},
	{schema.Bytes, "binary(3)", schema.Debezium, `"aGk="`, ""},
	{schema.Bytes, "varbinary(9)", schema.Canal, `"aGk="`, ""},
	{schema.Decimal, "numeric", schema.Debezium, `"AV4="`, ""},
	{schema.Time, "datetime(3)", schema.Canal, `"2024-02-29 10:00:00.120"`, "2024-02-29T10:00:00.12Z"},
	{schema.Time, "timestamp", schema.Canal, `"2024-02-29 10:00:00"`, ""},
	{schema.Time, "datetime", schema.Debezium, `1709200800000`, ""},
	{schema.Other, "date", schema.Canal, `"2024-02-29"`, "2024-02-29"},
	{schema.Other, "date", schema.Debezium, `0`, ""},
	{schema.Other, "enum('a')", schema.Canal, `"1"`, ""},
}

func TestSpelling(t *testing.T) {
	for _, s := range spellings {
		got, sure := spell(&schema.Column{Kind: s.kind, Type: s.sqlType}, json.RawMessage(s.value), s.format)
		if sure != (s.want != "") || sure && got != s.want {
			t.Errorf("%+v: got %q, %v", s, got, sure)
		}
	}
}

// FuzzDecode holds that a message which names a table always invalidates something of it.
func FuzzDecode(f *testing.F) {
	for _, body := range harmless {
		f.Add([]byte(body))
	}
	for body := range malformed {
		f.Add([]byte(body))
	}
	table := &schema.Table{Cascades: []schema.Cascade{{OnUpdate: []string{"k"}, Tables: []string{"s.child"}}}}
	for _, s := range spellings {
		table.Unique = append(table.Unique, &schema.Index{Columns: []*schema.Column{{Name: "k", Kind: s.kind, Type: s.sqlType}}})
		f.Add(fmt.Appendf(nil, `{"payload":{"op":"u","source":{"db":"s","table":"t","txId":5},"before":null,"after":{"k":%s}}}`, s.value))
		f.Add(fmt.Appendf(nil, `{"type":"UPDATE","database":"s","table":"t","isDdl":false,"data":[{"k":%s}],"old":[{"k":null}]}`, s.value))
	}
	table.Primary = table.Unique[0]
	f.Add([]byte(`{"type":"RENAME","database":"s","isDdl":true,"sql":"RENAME TABLE a TO s.b"}`))
	f.Fuzz(func(t *testing.T, body []byte) {
		c, err := decode(body, "")
		if err != nil {
			return
		}
		(&interpreter{databases: []string{"s"}}).redefined(c)
		events := target{"s.t", table, true}.events(c, database.MySQL)
		own := slices.DeleteFunc(events, func(e changes.Event) bool { return e.Table != "s.t" })
		if len(own) != max(len(c.rows), 1) {
			t.Errorf("%d rows gave %v", len(c.rows), own)
		}
	})
}
