package feed

import (
	"strings"

	"github.com/throughline/throughline/internal/testserver"
)

var (
	trackTables = []string{
		"CREATE TABLE artists (id int PRIMARY KEY, name varchar(40))",
		"CREATE TABLE tracks (id int PRIMARY KEY, playlist int, place int, title varchar(40), artist int, FOREIGN KEY (artist) REFERENCES artists (id) ON DELETE CASCADE)",
		"INSERT INTO artists VALUES (1, 'Bach'), (2, 'Satie')",
		"INSERT INTO tracks VALUES (1, 1, 1, 'a', 1), (2, 1, 2, 'b', 2), (3, 2, 3, 'c', 1), (9, 9, 9, 'z', 1)",
	}
	trackKeys = `
  - {key: "playlist:{playlist}", table: tracks, list: title, order_by: place, ttl: 1h, missing_ttl: 1h, max_staleness: 1h}
  - {key: "artist:{id}", table: artists, value: name, max_staleness: 1h}
  - key: "artists:{p}"
    query: SELECT name FROM tracks t JOIN artists a ON a.id = artist WHERE playlist = :p ORDER BY place
    list: name
    depends_on: [{tracks: playlist}, artists]
`
)

// list runs a statement, and waits until each list is cached with these members.
func (s *stack) list(statement string, pairs ...string) {
	s.t.Helper()
	s.db.Run(statement)
	for i := 0; i < len(pairs); i += 2 {
		testserver.Eventually(s.t, pairs[i]+" is "+pairs[i+1], func() bool {
			return s.client.Reply("LRANGE", pairs[i], 0, -1) == pairs[i+1] && s.isCached(pairs[i])
		})
	}
}

func (s *stack) isCached(key string) bool {
	return strings.Contains(s.client.Reply("CACHE EXPLAIN", key), "tier:local")
}

var collectionCases = []testCase{
	{name: "collections", tables: trackTables, keys: trackKeys, run: func(s *stack) {
		s.list("SELECT 1", "playlist:1", "[a b]", "playlist:2", "[c]", "playlist:3", "[]", "artists:1", "[Bach Satie]")
		s.list("INSERT INTO tracks VALUES (4, 3, 4, 'd', 1)", "playlist:3", "[d]")
		s.list("UPDATE tracks SET place = 5 WHERE id = 1", "playlist:1", "[b a]", "artists:1", "[Satie Bach]", "playlist:2", "[c]")
		s.list("UPDATE tracks SET playlist = 2 WHERE id = 1", "playlist:1", "[b]", "playlist:2", "[c a]", "artists:1", "[Satie]")
		s.list("UPDATE artists SET name = 'Erik' WHERE id = 2", "artists:1", "[Erik]", "playlist:3", "[d]")
		s.list("DELETE FROM tracks WHERE id = 4", "playlist:3", "[]", "playlist:2", "[c a]")
		s.list("UPDATE tracks SET playlist = NULL WHERE id = 3", "playlist:2", "[a]", "playlist:1", "[b]")
		if s.dialect == sqlite {
			s.db.SetMaxOpenConns(1)
			s.db.Run("PRAGMA foreign_keys = ON")
		}
		s.list("DELETE FROM artists WHERE id = 2", "playlist:1", "[]", "artists:1", "[]")
	}},
	{name: "collection keyed by a generated column", on: "postgres_triggers mysql_triggers sqlite", run: func(s *stack) {
		kind := "VIRTUAL"
		if s.dialect == postgres && s.db.Value("SELECT current_setting('server_version_num')::int < 180000") == "true" {
			kind = "STORED"
		}
		s.proxy.Terminate()
		s.db.Run("ALTER TABLE users ADD team int GENERATED ALWAYS AS (spare + 1) " + kind)
		s.keys += `  - {key: "team:{team}", table: users, list: name, order_by: id}` + "\n"
		s.start()
		s.list("SELECT 1", "team:1", "[Ada Eve]", "team:2", "[]")
		s.list("UPDATE users SET spare = 1 WHERE id = 5", "team:1", "[Ada]", "team:2", "[Eve]")
		s.list("DELETE FROM users WHERE id = 5", "team:2", "[]")
	}},
	{name: "other collections stay cached", tables: trackTables, keys: trackKeys, run: func(s *stack) {
		if s.dialect == postgres && s.changes == "log" {
			s.db.Run("ALTER TABLE tracks REPLICA IDENTITY FULL")
		}
		// A feed drops whole tables for a while after it starts.
		from, to := "1", "2"
		testserver.Eventually(s.t, "a move spares another playlist", func() bool {
			s.list("SELECT 1", "playlist:9", "[z]", "playlist:1", map[string]string{"1": "[a b]", "2": "[b]"}[from])
			s.list("UPDATE tracks SET playlist = "+to+" WHERE id = 1", "playlist:1", map[string]string{"1": "[a b]", "2": "[b]"}[to])
			from, to = to, from
			return s.isCached("playlist:9")
		})
	}},
}
