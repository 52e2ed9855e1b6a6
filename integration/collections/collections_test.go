// Package collections tests lists, sets and queries in the built binary, on each database.
package collections

import (
	"fmt"
	"strings"
	"testing"

	"github.com/throughline/throughline/integration/harness"
	"github.com/throughline/throughline/internal/testserver"
)

func TestMain(m *testing.M) { harness.Main(m) }

func onEachDatabase(t *testing.T, test func(t *testing.T, db *harness.Database)) {
	t.Parallel()
	for name, open := range map[string]func(testing.TB, ...string) *harness.Database{"postgres": harness.Postgres, "mysql": harness.MySQL, "sqlite": harness.SQLite} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			nocase := map[string]string{"postgres": "citext", "mysql": "varchar(20)", "sqlite": "text COLLATE NOCASE"}[name]
			extension := map[bool]string{true: "CREATE EXTENSION citext", false: "SELECT 1"}[name == "postgres"]
			test(t, open(t, extension,
				"CREATE TABLE artists (id int PRIMARY KEY, name varchar(20), fee decimal(8,2), born date, seen timestamp NULL, rating double precision)",
				`CREATE TABLE tracks (id int PRIMARY KEY, playlist int, position int, title varchar(20), genre `+nocase+`, artist int, day date,
					FOREIGN KEY (artist) REFERENCES artists (id) ON DELETE CASCADE)`,
				"INSERT INTO artists VALUES (1, 'Bach', 3.5, '1685-03-31', '2024-01-02 03:04:05', 0.1), (2, 'Satie', NULL, NULL, NULL, NULL)",
				`INSERT INTO tracks VALUES (1, 1, 2, 'a', 'Jazz', 1, '2024-01-02'), (2, 1, 1, 'b', 'jazz', 2, NULL), (3, 2, 1, 'c', 'Folk', 1, NULL),
					(4, 1, 3, NULL, NULL, 1, NULL)`))
		})
	}
}

const mappings = `
mappings:
  - {key: "track:{id}", table: tracks, on_delete: row}
  - {key: "track:{id}:playlist", table: tracks, value: playlist}
  - {key: "artist:{id}", table: artists, on_delete: row}
  - {key: "playlist:{playlist}", table: tracks, list: title, order_by: position}
  - {key: "backwards:{artist}:{playlist}", table: tracks, list: id, order_by: [position DESC, title]}
  - {key: "genre:{genre}", table: tracks, list: title}
  - {key: "day:{day}", table: tracks, set: title}
  - {key: "seen", table: artists, sorted_set: name, score: seen}
  - {key: "few:{playlist}", table: tracks, list: id, max_members: 3}
  - {key: "short:{playlist}", table: tracks, list: title, max_bytes: 2B}
  - key: "credits:{list}"
    query: |
      SELECT a.*, ':list?' AS quoted, 1 + 1 AS two -- :nothing's here
      FROM tracks t JOIN artists a ON a.id = t.artist /* nor :here */
      WHERE t.playlist = :list AND :list > 0 AND title IS NOT NULL ORDER BY position DESC;
    depends_on: [{tracks: playlist}, artists]
  - key: "busy:{name}"
    query: WITH n AS (SELECT artist, count(*) AS n FROM tracks GROUP BY artist) SELECT name, n FROM n JOIN artists ON id = artist WHERE name <> :name
    sorted_set: name
    score: n
    depends_on: [tracks, artists]
  - {key: "many:{p}", query: "SELECT a.id FROM tracks a, tracks b WHERE a.playlist = :p", depends_on: tracks, list: id, max_members: 2}
`

func TestCollections(t *testing.T) {
	for _, shared := range []bool{true, false} {
		t.Run(fmt.Sprint("redis=", shared), func(t *testing.T) {
			onEachDatabase(t, func(t *testing.T, db *harness.Database) {
				var redis string
				if shared {
					redis = testserver.StartRedis(t).URL
				}
				r := harness.Serve(t, db.URL, redis, mappings).Client()
				w := r
				if shared {
					w = harness.Serve(t, db.URL, redis, mappings).Client()
				}
				readAndWrite(r, w)
			})
		})
	}
}

func readAndWrite(r, w harness.Client) {
	lists := func(pairs ...string) {
		for i := 0; i < 2*len(pairs); i += 2 {
			r.Expect("LRANGE "+pairs[i%len(pairs)]+" 0 -1", pairs[i%len(pairs)+1])
		}
	}
	lists("playlist:1", "[b a]", "playlist:2", "[c]", "playlist:3", "[]", "backwards:1:1", "[4 1]", "genre:JAZZ", "[a b]", "genre:folk", "[c]",
		"genre:';--", "[]", "genre:\x00", "[]", "few:1", "[1 2 4]", "short:1", "[a b]", "many:3", "[]")
	r.Expect("SMEMBERS day:2024-01-02", "[a]")
	r.Expect("SMEMBERS day:never", "[]")
	r.Expect("ZRANGE seen 0 -1 WITHSCORES", "[[Bach 1.704164645e+09]]")
	r.Expect("ZRANGE busy:x' 0 -1 WITHSCORES", "[[Satie 1] [Bach 3]]")
	r.Expect("ZCARD busy:Bach", "1")
	extra := func(artist string) string {
		return strings.TrimSuffix(r.Reply("GET artist:"+artist), "}") + `,"quoted":":list?","two":2}`
	}
	r.Expect("GET credits:1", "["+extra("1")+","+extra("2")+"]")
	r.Refused("LLEN many:1", "max_members")

	w.Expect("SET track:3:playlist 1", "OK")
	lists("playlist:1", "[b c a]", "playlist:2", "[]", "backwards:1:1", "[4 1 3]")
	for range 2 {
		r.Refused("LLEN few:1", "more than 3 rows; raise the mapping's max_members")
		r.Refused("EXISTS short:1", "more than 2 bytes; raise the mapping's max_bytes")
	}
	w.Expect("HSET track:3 position 9 genre JaZZ", "0")
	lists("playlist:1", "[b a c]", "genre:JAZZ", "[a b c]", "genre:folk", "[]")
	w.Expect("HSET track:5 playlist 3 title e artist 2", "3")
	lists("playlist:3", "[e]")
	r.Expect("ZSCORE busy:x' Satie", "2")
	w.Expect("HSET artist:1 name JSB", "0")
	r.Expect("LINDEX credits:1 0", extra("1"))
	w.Expect("DEL track:1", "1")
	lists("playlist:1", "[b c]", "few:1", "[2 3 4]", "short:1", "[b c]")
	r.Expect("SMEMBERS day:2024-01-02", "[]")
	w.Expect("DEL artist:2", "1")
	lists("playlist:1", "[c]", "playlist:3", "[]")
}

func TestQueriesAreCheckedAtStart(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, db *harness.Database) {
		file, want := "mappings:\n", []string{}
		for i, c := range [][2]string{
			{"SELECT nope FROM tracks WHERE playlist = :p", "nope"},
			{"SELECT id FROM tracks WHERE playlist = :p", `the query has no result column "title"`},
			{"SELECT title, title FROM tracks WHERE playlist = :p", "title"},
			{"SELECT title FROM tracks WHERE playlist = :q", "no placeholder for :q"},
			{"SELECT title FROM tracks WHERE playlist = ':p'", "does not use the key's {p}"},
			{"SELECT title FROM tracks WHERE playlist = :p; SELECT 1", "more than one statement"},
			{"DELETE FROM tracks WHERE playlist = :p OR 1 = 1 RETURNING title", "must be one SELECT"},
		} {
			file += fmt.Sprintf("  - {key: 'k%d:{p}', list: title, depends_on: {tracks: playlist}, query: %q}\n", i, c[0])
			want = append(want, c[1])
		}
		file += "  - {key: z, sorted_set: id, score: title, depends_on: tracks, query: 'SELECT id, title FROM tracks'}\n"
		want = append(want, "score needs a column of numbers")
		output, code := harness.Run(t, harness.ServeCommand(t, file, "--database", db.URL))
		for i, cause := range want {
			_, rest, _ := strings.Cut(output, fmt.Sprintf("mapping.yaml:%d: ", i+2))
			if line, _, _ := strings.Cut(rest, "\n"); code == 0 || !strings.Contains(line, cause) {
				t.Errorf("line %d lacks %q in:\n%s", i+2, cause, output)
			}
		}
		db.Expect("SELECT count(*) FROM tracks", "4")
	})
}

func TestAQueryCannotWrite(t *testing.T) {
	t.Parallel()
	const table = "CREATE TABLE t (id int PRIMARY KEY)"
	for _, db := range []*harness.Database{
		harness.Postgres(t, table, "CREATE FUNCTION put(n int) RETURNS int LANGUAGE sql AS 'INSERT INTO t VALUES (n) RETURNING id'"),
		harness.MySQL(t, table, "CREATE FUNCTION put(n int) RETURNS int DETERMINISTIC BEGIN IF n > 0 THEN INSERT INTO t VALUES (n); END IF; RETURN n; END"),
	} {
		cmd := harness.ServeCommand(t, `mappings: [{key: "put:{n}", query: "SELECT put(:n) AS n", depends_on: {t: id}}]`, "--database", db.URL, "--listen", "127.0.0.1:0")
		if strings.HasPrefix(db.URL, "postgres") {
			harness.Start(t, cmd).Client().Refused("GET put:1", "must not write")
		} else { // which sees it before it runs
			output, _ := harness.Run(t, cmd)
			harness.Contains(t, output, "must not write")
		}
		db.Expect("SELECT count(*) FROM t", "0")
	}
}

func TestTheDemoHasCollections(t *testing.T) {
	c := harness.Start(t, harness.Command(t, "demo", "--listen", "127.0.0.1:0")).Client()
	c.Expect("LRANGE playlist:1 0 -1", "[Prelude Fugue]")
	c.Expect("HSET track:3 playlist 1", "0")
	c.Expect("LRANGE playlist:1 0 -1", "[Prelude Fugue Nocturne]")
	c.Expect("SET cart:1:2 3", "OK")
	c.Expect("SMEMBERS cart:1", "[1 2]")
	c.Expect("GET user:1:cart", `[{"name":"Keyboard","price":49.90,"quantity":1},{"name":"Mouse","price":19.50,"quantity":3}]`)
}

func TestTheDatabaseEndsAQueryAtItsDeadline(t *testing.T) {
	t.Parallel()
	db := harness.MySQL(t, "CREATE TABLE t (id int PRIMARY KEY)", "INSERT INTO t VALUES (1)")
	c := harness.Serve(t, db.URL, "", `
limits: {command_timeout: 30s}
mappings:
  - {key: limit, list: ms, depends_on: t, query: "SELECT /*M! @@max_statement_time * 1000 */ /*!80000 @@max_execution_time */ BETWEEN 1 AND 30000 AS ms"}`).Client()
	c.Expect("LINDEX limit 0", "1")
}

func TestAPlaceholderAfterLimit(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, db *harness.Database) {
		const file = `mappings: [{key: "top:{n}", list: id, depends_on: tracks, query: "SELECT id FROM tracks ORDER BY id LIMIT :n"}]`
		if strings.HasPrefix(db.URL, "mysql") {
			output, _ := harness.Run(t, harness.ServeCommand(t, file, "--database", db.URL))
			harness.Contains(t, output, "as after LIMIT or OFFSET; write a number there")
		} else {
			harness.Serve(t, db.URL, "", file).Client().Expect("LRANGE top:2 0 -1", "[1 2]")
		}
	})
}
