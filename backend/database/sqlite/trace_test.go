package sqlite_test

import (
	"testing"

	"github.com/throughline/throughline/backend/database/dbtest"
)

func TestTraces(t *testing.T) {
	t.Parallel()
	db := open(t, "CREATE TABLE a (id integer PRIMARY KEY, at text)", "CREATE TABLE b (id integer PRIMARY KEY)", "CREATE VIRTUAL TABLE words USING fts5(word)",
		"CREATE VIEW v (at) AS SELECT id FROM b", "CREATE VIEW w AS SELECT random() AS n")
	dbtest.Traced(t, db, map[string]string{
		"SELECT json_group_array(date(at)) j, strftime('%Y', at) y FROM [A] WHERE id IN b": "a b",
		"SELECT value FROM main.'a', json_each(at)":                                        "a",
		"SELECT at FROM v":               "b",
		"SELECT n FROM w":                "opaque",
		"SELECT date('NOW') d":           "opaque",
		"SELECT unixepoch() n":           "opaque",
		"SELECT strftime('%s') n":        "opaque",
		"SELECT word FROM words('x')":    "words opaque",
		"SELECT name FROM sqlite_schema": "opaque",
	})
}

func TestQueriesSpellTimesAsRows(t *testing.T) {
	dbtest.SpelledAsRows(t, open(t, "CREATE TABLE t (id integer PRIMARY KEY, day date, at datetime)",
		`INSERT INTO t (day, at) SELECT value, value FROM json_each('["2024-01-02", "2024-01-02 00:00:00", "2024-01-02T03:04:05+08:00",
			"2024-01-02 03:04:05 +0000 UTC", "-0043-03-15 24:00:00", 1700000000, "soon"]')`))
}
