package integration

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/throughline/throughline/integration/harness"
)

func TestGoRedis(t *testing.T) {
	for name, c := range map[string]struct {
		options redis.Options
		hash    string
	}{
		"default":    {redis.Options{}, "map[id:7 name:Grace visits:1]"},
		"RESP2":      {redis.Options{Protocol: 2}, "[id 7 name Grace visits 1]"},
		"named, db3": {redis.Options{ClientName: "shop", DB: 3}, "map[id:7 name:Grace visits:1]"},
	} {
		t.Run(name, func(t *testing.T) {
			db, ctx := harness.Postgres(t, shopTables), t.Context()
			client := harness.Serve(t, db.URL, "", shopMapping).ClientWith(c.options)

			pipe := client.Pipeline()
			pipe.Set(ctx, "user:7:name", "Grace", 0)
			visits := pipe.Incr(ctx, "user:7:visits")
			name := pipe.Get(ctx, "user:7:name")
			row := pipe.HGetAll(ctx, "user:7")
			_, err := pipe.Exec(ctx)
			harness.Check(t, err)

			want := map[string]string{"id": "7", "name": "Grace", "visits": "1"}
			if visits.Val() != 1 || name.Val() != "Grace" || !maps.Equal(row.Val(), want) {
				t.Errorf("the pipeline gave %v; %v; %v", visits, name, row)
			}
			client.Expect("HGETALL user:7", c.hash)
			client.Expect("GET user:8", harness.Nil)
			db.Expect("SELECT name FROM users WHERE id = 7", "Grace")
		})
	}
}

func TestRedisCLI(t *testing.T) {
	onEachStack(t, func(t *testing.T, db *harness.Database, p *harness.Proxy) {
		if got := p.Tool("redis-cli", "", "GET", "user:1"); got != adaJSON+"\n" {
			t.Errorf("GET user:1 = %q", got)
		}
		harness.Contains(t, p.Tool("redis-cli", "", "-3", "--no-raw", "HGETALL", "user:1"), `"name" => "Ada"`)
		harness.Contains(t, p.Tool("redis-cli", "", "INFO"), "redis_version:")

		var bulk strings.Builder
		for id := range 1000 {
			fmt.Fprintf(&bulk, "HSET user:%d name piped\r\n", 100+id)
		}
		harness.Contains(t, p.Tool("redis-cli", bulk.String(), "--pipe"), "errors: 0, replies: 1000")
		db.Expect("SELECT count(*) FROM users WHERE name = 'piped'", "1000")
	})
}
