package collections

import (
	"strings"
	"testing"

	"github.com/throughline/throughline/integration/harness"
	"github.com/throughline/throughline/internal/testserver"
)

// With changes: off, no read below is right merely because its copy grew old.
func TestDependenciesComeFromTheDatabase(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, db *harness.Database) {
		db.Run("CREATE VIEW named AS SELECT id, name FROM artists",
			"CREATE VIEW credits AS SELECT t.playlist AS list, t.id, n.name FROM tracks t JOIN named n ON n.id = t.artist",
			"CREATE TABLE plays (artist int, FOREIGN KEY (artist) REFERENCES artists (id) ON DELETE CASCADE)",
			"INSERT INTO plays VALUES (1), (2)")
		const join = "SELECT name FROM tracks t JOIN artists a ON a.id = t.artist WHERE playlist = :p ORDER BY t.id"
		c := harness.Serve(t, db.URL, "", `
changes: off
mappings:
  - {key: "track:{id}", table: tracks}
  - {key: "artist:{id}", table: artists, on_delete: row}
  - {key: "omitted:{p}", list: name, query: "`+join+`", depends_on: {tracks: playlist}}
  - {key: "none:{p}", list: name, query: "`+join+`", ttl: 1h}
  - {key: "through:{p}", list: name, query: "SELECT name FROM credits WHERE list = :p ORDER BY id"}
  - {key: "view:{p}", list: name, query: "SELECT name FROM credits WHERE list = :p ORDER BY id", depends_on: {credits: list}}
  - {key: plays, list: artist, query: "SELECT artist FROM plays ORDER BY artist"}
  - {key: "echo:{word}", list: word, query: "SELECT lower(:word) AS word", on_delete: evict}`).Client()
		expect := func(want string) {
			t.Helper()
			for _, prefix := range []string{"omitted", "none", "through", "view"} {
				for key, want := range map[string]string{":2": want, ":002": want, ":2x": "[]", ":x": "[]"} {
					c.Expect("LRANGE "+prefix+key+" 0 -1", want)
				}
			}
		}
		expect("[Bach]")
		c.Expect("HSET artist:1 name JSB", "0")
		expect("[JSB]")
		c.Expect("HSET track:2 playlist 2", "0")
		expect("[Satie JSB]")

		c.Expect("LRANGE plays 0 -1", "[1 2]")
		c.Expect("DEL artist:2", "1")
		c.Expect("LRANGE plays 0 -1", "[1]")

		c.Expect("LRANGE echo:Hi 0 -1", "[hi]")
		harness.Contains(t, c.Reply("CACHE EXPLAIN echo:Hi"), "local")
		c.Expect("DEL echo:Hi", "1")
	})
}

func TestInstallCoversWhatAQueryReads(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, db *harness.Database) {
		db.Run("CREATE TABLE keyless (n int)")
		const file = `
changes: triggers
mappings:
  - {key: "name:{id}", list: name, query: "SELECT name FROM artists WHERE id = :id", max_staleness: 1h}
  - {key: keyless, list: n, query: "SELECT n FROM keyless"}`
		harness.Install(t, db.URL, "", file)
		c := harness.Serve(t, db.URL, "", file).Client()
		c.Expect("LINDEX name:1 0", "Bach")
		db.Run("UPDATE artists SET name = 'JSB' WHERE id = 1")
		testserver.Eventually(t, "the feed reports the change", func() bool { return c.Reply("LINDEX name:1 0") == "JSB" })
	})
}

func TestAWriteToARelativeReachesAQuery(t *testing.T) {
	t.Parallel()
	db := harness.Postgres(t,
		"CREATE TABLE whole (id int PRIMARY KEY, n int) PARTITION BY RANGE (id)",
		"CREATE TABLE low PARTITION OF whole FOR VALUES FROM (0) TO (10)",
		"CREATE TABLE high PARTITION OF whole FOR VALUES FROM (10) TO (20)",
		"CREATE TABLE parent (id int PRIMARY KEY, n int)",
		"CREATE TABLE child (PRIMARY KEY (id)) INHERITS (parent)",
		"INSERT INTO whole VALUES (1, 0), (11, 0)", "INSERT INTO child VALUES (1, 0)")
	redis := testserver.StartRedis(t).URL
	w := harness.Serve(t, db.URL, redis, `
changes: off
mappings:
  - {key: "whole:{id}", table: whole, value: n}
  - {key: "high:{id}", table: high, value: n}
  - {key: "parent:{id}", table: parent, value: n}
  - {key: "child:{id}", table: child, value: n}
  - {key: "of:whole:{id}", list: n, query: "SELECT n FROM whole WHERE id = :id"}
  - {key: "of:low", list: n, query: "SELECT n FROM low"}
  - {key: "of:parent", list: n, query: "SELECT n FROM parent"}
  - {key: "of:child", list: n, query: "SELECT n FROM child"}`).Client()
	alone := harness.Serve(t, db.URL, redis, `
changes: off
mappings:
  - {key: "of:whole:{id}", list: n, query: "SELECT n FROM whole WHERE id = :id"}`).Client()
	for _, c := range []struct {
		reader       harness.Client
		key, written string
	}{{w, "whole:11", "high:11"}, {alone, "whole:11", "high:11"}, {w, "low", "whole:1"}, {w, "parent", "child:1"}, {w, "child", "parent:1"}} {
		before := c.reader.Reply("LINDEX of:" + c.key + " 0")
		w.Expect("SET "+c.written+" 1"+before, "OK")
		c.reader.Expect("LINDEX of:"+c.key+" 0", "1"+before)
	}
}

func TestRolesDoNotShareAQuery(t *testing.T) {
	t.Parallel()
	db := harness.Postgres(t, "CREATE ROLE query_reader LOGIN")
	redis := testserver.StartRedis(t).URL
	for _, role := range []string{"postgres", "query_reader"} {
		url := strings.Replace(db.URL, "postgres@", role+"@", 1)
		harness.Serve(t, url, redis, `mappings: [{key: me, list: me, query: "SELECT current_user AS me", max_staleness: 1h}]`).Client().Expect("LINDEX me 0", role)
	}
}
