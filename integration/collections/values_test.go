package collections

import (
	"testing"

	"github.com/throughline/throughline/integration/harness"
)

func TestATinyintHoldsOtherNumbers(t *testing.T) {
	t.Parallel()
	db := harness.MySQL(t, "CREATE TABLE t (id tinyint(1) PRIMARY KEY, level tinyint(1), flag bit(1))", "INSERT INTO t VALUES (4, 4, 0), (1, 0, 0)")
	c := harness.Serve(t, db.URL, "", `
mappings:
  - {key: "row:{id}", table: t}
  - {key: "level:{id}", table: t, value: level}
  - {key: "at:{level}", table: t, list: id}`).Client()
	c.Expect("GET level:4", "4")
	c.Expect("LRANGE at:3 0 -1", "[]")
	c.Expect("SET level:04 3", "OK")
	c.Expect("GET row:4", `{"id":4,"level":3,"flag":false}`)
	c.Expect("LRANGE at:3 0 -1", "[4]")
	c.Expect("GET level:true", "false")
	c.Expect("SET level:01 +1", "OK")
	c.Expect("GET level:true", "true")
	c.Refused("SET level:4 128", "from -128 to 127")
	c.Refused("HSET row:4 flag 3", "true or false")
}

func TestAKeyThatACharacterSetLacks(t *testing.T) {
	t.Parallel()
	for _, charset := range []string{"utf8mb3", "latin1"} {
		db := harness.MySQL(t, "CREATE TABLE t (name varchar(9) CHARSET "+charset+" PRIMARY KEY, wide varchar(9) CHARSET utf8mb4)",
			"INSERT INTO t VALUES ('é?', 'X😀')")
		c := harness.Serve(t, db.URL, "", `
mappings:
  - {key: "row:{name}", table: t}
  - {key: "table:{name}", table: t, list: name}
  - {key: "paired:{n}", list: name, query: "SELECT name FROM t WHERE name = :n", depends_on: {t: name}}
  - {key: "like:{n}", list: name, query: "SELECT name FROM t WHERE name LIKE CONCAT(:n, '%')", depends_on: t}
  - {key: "either:{n}", list: name, query: "SELECT name FROM t WHERE name = :n OR wide = :n", depends_on: t}
  - {key: "but:{n}", list: name, query: "SELECT name FROM t WHERE NOT (name = :n)", depends_on: t}`).Client()
		c.Expect("GET row:é😀", harness.Nil)
		for _, prefix := range []string{"table", "paired", "like", "either"} {
			c.Expect("LRANGE "+prefix+":é😀 0 -1", "[]")
			c.Expect("LRANGE "+prefix+":É? 0 -1", "[é?]")
		}
		c.Expect("LRANGE either:x😀 0 -1", "[é?]")
		c.Expect("LRANGE but:é😀 0 -1", "[é?]")
	}
}

func TestTimesOutsideRFC3339(t *testing.T) {
	t.Parallel()
	db := harness.Postgres(t, "CREATE TABLE t (id int PRIMARY KEY, at timestamptz, clock time)",
		`INSERT INTO t VALUES (1, '0044-03-15 12:00:00.5+00 BC', '24:00:00'), (2, '12345-01-01 00:00+00', NULL), (3, 'infinity', NULL), (4, '-infinity', NULL)`)
	c := harness.Serve(t, db.URL, "", `
mappings:
  - {key: "row:{id}", table: t}
  - {key: "query:{id}", query: "SELECT * FROM t WHERE id = :id", depends_on: t}
  - {key: table, table: t, sorted_set: id, score: at}
  - {key: query, query: "SELECT id, at FROM t", depends_on: t, sorted_set: id, score: at}`).Client()
	c.Expect("LINDEX query:1 0", c.Reply("GET row:1"))
	for _, key := range []string{"table", "query"} {
		c.Expect("ZRANGE "+key+" 0 -1", "[4 1 2 3]")
		for _, id := range []string{"1", "2"} {
			epoch := db.Value("SELECT extract(epoch FROM at) FROM t WHERE id = " + id)
			c.Expect("ZRANGEBYSCORE "+key+" "+epoch+" "+epoch, "["+id+"]")
		}
	}

	db = harness.MySQL(t, "CREATE TABLE t (id int PRIMARY KEY, at datetime)", "SET sql_mode = ''; INSERT INTO t VALUES (1, '1000-01-01'), (2, '0000-00-00')")
	harness.Serve(t, db.URL, "", "mappings: [{key: z, table: t, sorted_set: id, score: at}]").Client().Expect("ZRANGE z 0 -1", "[2 1]")
}
