package postgres_test

import (
	"strings"
	"testing"

	"github.com/throughline/throughline/backend/database/dbtest"
	"github.com/throughline/throughline/internal/testserver"
)

const traced = `CREATE TABLE a (id int PRIMARY KEY, name text, at timestamptz);
	CREATE TABLE whole (id int PRIMARY KEY) PARTITION BY RANGE (id);
	CREATE TABLE low PARTITION OF whole FOR VALUES FROM (0) TO (10); CREATE TABLE high PARTITION OF whole FOR VALUES FROM (10) TO (20);
	CREATE TABLE guarded (id int PRIMARY KEY); ALTER TABLE guarded ENABLE ROW LEVEL SECURITY;
	CREATE UNLOGGED TABLE scratch (id int PRIMARY KEY);
	CREATE MATERIALIZED VIEW kept AS SELECT id FROM a;
	CREATE VIEW v AS SELECT id FROM a; CREATE VIEW dated AS SELECT 'now'::text::date AS day;
	CREATE FUNCTION liar() RETURNS bigint IMMUTABLE LANGUAGE sql AS 'SELECT count(*) FROM a'`

func TestTraces(t *testing.T) {
	t.Parallel()
	dbtest.Traced(t, open(t, traced), map[string]string{
		"SELECT json_agg(a) AS j, jsonb_agg(jsonb_build_object('n', name || id)) AS b, string_agg(concat(id, name), ',') AS s FROM a": "a",
		"SELECT date_trunc('day', at + '1 day') AS d, to_char(at, 'YYYY') AS y, at::date FROM a WHERE at > '2020-01-01'::date":        "a",
		"SELECT id FROM a WHERE name::ext.citext OPERATOR(ext.=) 'x' AND id > :p":                                                     "a int",
		"SELECT id FROM a WHERE id = :p OR name = :p":                                                                                 "a",
		"SELECT id FROM whole WHERE id = :p AND id < 5":                                                                               "high low whole int",
		"SELECT id FROM low":                       "low whole",
		"SELECT liar()":                            "opaque",
		"SELECT id FROM a WHERE at < now()":        "a opaque",
		"SELECT id FROM a WHERE at < 'today'":      "a opaque",
		"SELECT age(at) FROM a":                    "a opaque",
		"SELECT id FROM a ORDER BY random()":       "a opaque",
		"SELECT id FROM a TABLESAMPLE SYSTEM (50)": "a opaque",
		"SELECT current_user":                      "opaque",
		"SELECT current_setting('work_mem')":       "opaque",
		"SELECT day FROM dated":                    "opaque",
		"SELECT id FROM kept":                      "opaque",
		"SELECT id FROM guarded":                   "guarded opaque",
		"SELECT id FROM scratch":                   "scratch opaque",
		"SELECT relname FROM pg_class":             "opaque",
	})
}

func TestTracesNeedOnlySelect(t *testing.T) {
	t.Parallel()
	primary := testserver.StartPostgres(t)
	address := primary.NewDatabase(t, traced, "CREATE ROLE reader LOGIN; GRANT SELECT ON v, whole TO reader")
	standby := primary.StartReplica(t)
	for _, address := range []string{
		strings.Replace(via(t, address, standby.Addr), "postgres@", "reader@", 1),
		strings.Replace(address, "postgres@", "reader@", 1),
	} {
		dbtest.Traced(t, connect(t, address), map[string]string{"SELECT id FROM whole": "high low whole", "SELECT id FROM v": "a opaque"})
	}
	pooled := connect(t, testserver.StartPgBouncer(t, primary).URL(address))
	dbtest.Traced(t, pooled, map[string]string{"SELECT id FROM v WHERE id = :p": "a int"})
}

func TestQueriesSpellTimesAsRows(t *testing.T) {
	dbtest.SpelledAsRows(t, open(t, `CREATE TABLE t AS
		SELECT row_number() OVER () AS id, d::date AS day, d::timestamp AS plain, d::timestamptz AS zoned, c::time AS clock, c::timetz AS zoned_clock
		FROM unnest('{infinity, -infinity, 4713-01-01 BC, 0044-03-15 01:02:03.5 BC, 0001-02-29 BC, 0001-01-01, 1883-01-01, 9999-12-31 23:59:59.999999,
				10000-01-01, 294276-12-30}'::text[]) d,
			unnest('{00:00+00, 24:00+08, 24:00-08:01:01, 23:59:59.999999+05:30, 01:00-00:00:30, 12:00+01:00:10}'::text[]) c;
		ALTER TABLE t ADD PRIMARY KEY (id)`))
}
