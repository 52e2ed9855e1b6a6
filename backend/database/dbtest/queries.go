package dbtest

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/schema"
)

func bind(t *testing.T, db database.DB, mappings string) *schema.Schema {
	t.Helper()
	config, err := schema.Parse("m.yaml", []byte("database: sqlite:unused\nmappings:\n"+mappings), schema.Overrides{})
	Check(t, err)
	bound, err := config.Bind(t.Context(), db)
	Check(t, err)
	return bound
}

// SpelledAsRows checks that queries give each row of table t(id, …) the JSON that its row key has.
func SpelledAsRows(t *testing.T, db database.DB) {
	t.Helper()
	bound := bind(t, db, `
- {key: "row:{id}", table: t}
- {key: plain, query: "SELECT * FROM t ORDER BY id DESC"}
- {key: nested, query: "WITH w AS (SELECT * FROM t) SELECT w.* FROM w ORDER BY id DESC LIMIT 1000"}`)
	m := bound.Mappings[0]
	rows, err := db.List(t.Context(), database.Page{Index: m.Index, Limit: 1000})
	Check(t, err)
	slices.Reverse(rows)
	for _, query := range bound.Mappings[1:] {
		n := 0
		Check(t, db.Select(t.Context(), database.Selection{Mapping: query, Limit: 1000, Visit: func(fields []schema.Field) bool {
			for i, c := range m.Columns {
				inRow := schema.Field{Column: c, Value: rows[n].At(c.Pos)}
				got := schema.AppendObject(nil, fields[i:i+1])
				want := schema.AppendObject(nil, []schema.Field{inRow})
				if string(got) != string(want) || fields[i].Value != inRow.Value {
					t.Errorf("%s, %s: a query has %s and a row %s", query.Pattern, c.Type, got, want)
				}
			}
			n++
			return true
		}}))
		if n != len(rows) {
			t.Errorf("%s: %d of %d rows", query.Pattern, n, len(rows))
		}
	}
}

// Traced checks, for each query, the names of the tables that it depends on, and then
// "opaque" if it is. A query that has :p also lists that placeholder's kind if it is Int.
func Traced(t *testing.T, db database.DB, queries map[string]string) {
	t.Helper()
	for query, want := range queries {
		key := "k"
		if strings.Contains(query, ":p") {
			key = "k:{p}"
		}
		m := bind(t, db, fmt.Sprintf("- {key: %q, query: %q}", key, query)).Mappings[0]
		var got []string
		for _, d := range m.Collection.Dependencies[1:] {
			got = append(got, d.Table.Name)
		}
		slices.Sort(got)
		if m.Collection.Opaque {
			got = append(got, "opaque")
		}
		if key != "k" && m.Index.Columns[0].Kind == schema.Int {
			got = append(got, "int")
		}
		if text := strings.Join(got, " "); text != want {
			t.Errorf("%s: got %q, want %q", query, text, want)
		}
	}
}

func (d Dialect) traces(t *testing.T) {
	Traced(t, d.Open(t,
		"CREATE TABLE a (id integer PRIMARY KEY, b integer, name varchar(9))",
		"CREATE TABLE b (id varchar(9) PRIMARY KEY, n integer)",
		"CREATE TABLE keyless (n integer)",
		"CREATE VIEW v AS SELECT a.id AS num, lower(name) AS b, 'it''s FROM keyless' AS note FROM a WHERE a.b IN (SELECT n FROM b)",
		"CREATE VIEW w AS SELECT num, count(*) AS n FROM v GROUP BY num",
		"CREATE VIEW clock AS SELECT id, CURRENT_TIMESTAMP AS at FROM a",
	), map[string]string{
		"SELECT 1 AS one": "",
		"SELECT b, 'FROM b' AS s FROM a /* JOIN b */ ORDER BY id, b":                  "a",
		"SELECT count(*) AS n, max(lower(name)) AS m FROM a WHERE b = :p":             "a int",
		"SELECT x.id FROM a x, b WHERE :p = x.id":                                     "a b int",
		"SELECT n FROM (a JOIN b ON (a.b = n)) WHERE b.id = :p":                       "a b",
		"SELECT n FROM a LEFT JOIN (SELECT n FROM b) s ON n = a.b WHERE a.id IN (:p)": "a b int",
		"SELECT a.id FROM a JOIN a c ON (c.id = a.b), b":                              "a b",
		"SELECT id FROM a WHERE 1 = 0 AND EXISTS (SELECT 1 FROM b WHERE n = :p)":      "a b int",
		"WITH c (x) AS (SELECT id FROM a) SELECT x FROM c UNION SELECT n FROM b":      "a b",
		"SELECT n FROM w WHERE num = :p":                                              "a b int",
		"SELECT num FROM v WHERE b = :p":                                              "a b",
		"SELECT id FROM (SELECT lower(name) id FROM a) s WHERE id = :p":               "a",
		"SELECT row_number() OVER (ORDER BY id) AS n, CAST(b AS char(9)) AS s FROM a": "a",
		"SELECT n FROM keyless":                                                       "keyless opaque",
		"SELECT id FROM clock":                                                        "a opaque",
		"SELECT CURRENT_DATE AS day":                                                  "opaque",
	})
}
