package writes

import (
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/throughline/throughline/integration/harness"
	"github.com/throughline/throughline/internal/testserver"
)

func TestNearMissesAreNotWrittenToRedis(t *testing.T) {
	const file = `
mappings:
  - {key: "points:{player}", table: scores, value: points}
  - {key: "score_{player}.json", table: scores}
  - {key: "user:{id}", table: users}
  - {key: "user:{id}:name", table: users, value: name}
  - {key: "tag:{id}:{tag}", table: tags}
  - {key: "page:{id}:{tag...}", table: tags}
`
	db := harness.SQLite(t, "CREATE TABLE scores (player text PRIMARY KEY NOT NULL, points int)",
		"CREATE TABLE users (id int PRIMARY KEY, name text)", "CREATE TABLE tags (id int, tag text, PRIMARY KEY (id, tag))")
	p := harness.Serve(t, db.URL, testserver.StartRedis(t).URL, file)
	c := p.Client()
	c.Refused("INCRBY points:team:red 5", "{player...}")
	for _, write := range []string{
		"INCRBY points:team:red 5", "SET user::name x", "SET user: x", "SET score_.json x", "SET score_a:b.json x", "SET tag::a:b x",
		"SET page::a:b x", "SET page:1: x", "MSET free 1 points:a:b 2", "DEL points:a:b", "LPUSH points:a:b x", "RENAME free points:a:b",
		"EVAL return 1 points:a:b",
	} {
		c.Refused(write, "passthrough")
	}
	_, err := c.TxPipelined(t.Context(), func(multi redis.Pipeliner) error {
		multi.Set(t.Context(), "free", 1, 0)
		multi.Set(t.Context(), "user::name", 1, 0)
		return nil
	})
	if err == nil || !strings.HasPrefix(err.Error(), "EXECABORT") {
		t.Errorf("EXEC gave %v", err)
	}
	c.Expect("DBSIZE", "0")
	c.Expect("GET points:team:red", harness.Nil)
	for _, key := range []string{"user:1:session", "user::session", "user:1:name:old", "points", "tag:x:a:b", "tag:1", "score_a:b"} {
		c.Expect("SET "+key+" x", "OK")
	}

	p.Reload(`passthrough: ["points:team:*"]` + file)
	c.Expect("INCRBY points:team:red 5", "5")
	c.Refused("INCRBY points:club:red 5", "passthrough")
	db.Expect("SELECT count(*) FROM scores", "0")
}
