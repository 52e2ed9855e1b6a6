package writes

import (
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/throughline/throughline/integration/harness"
	"github.com/throughline/throughline/internal/testserver"
)

const (
	counters = "CREATE TABLE counters (id int PRIMARY KEY, n int)"
	queued   = `mappings: [{key: "n:{id}", table: counters, value: n, write: behind}]`
	volatile = "write_behind: {volatile: true}"
)

func setAppendOnly(t *testing.T, server *testserver.Redis, value string) {
	t.Helper()
	client := redis.NewClient(&redis.Options{Addr: server.Addr})
	defer client.Close()
	harness.Check(t, client.ConfigSet(t.Context(), "appendonly", value).Err())
}

// holdFlushes takes the lock that every flush needs.
func holdFlushes(t *testing.T, db *harness.Database) (release func()) {
	t.Helper()
	tx, err := db.Begin()
	harness.Check(t, err)
	_, err = tx.Exec("LOCK throughline_applied")
	harness.Check(t, err)
	return func() { harness.Check(t, tx.Commit()) }
}

func TestVolatileRedisIsRefusedAtTheStart(t *testing.T) {
	db, server := harness.Postgres(t, counters), testserver.StartRedis(t)
	harness.Install(t, db.URL, server.URL, queued)
	release := holdFlushes(t, db)
	p := harness.Serve(t, db.URL, server.URL, volatile+"\n"+queued)
	p.Client().Expect("SET n:1 5", "OK")
	p.Kill()
	release()

	for _, subcommand := range []string{"check", "serve"} {
		output, code := run(t, subcommand, db.URL, server.URL, "listen: 127.0.0.1:0\n"+queued)
		if code == 0 || !strings.Contains(output, volatile) {
			t.Errorf("%s: exit code %d\n%s", subcommand, code, output)
		}
	}
	db.Expect("SELECT sum(n) FROM counters", "5")
}

func TestVolatileRedisIsRefusedWhileServing(t *testing.T) {
	db, server := harness.Postgres(t, counters), testserver.StartRedis(t)
	harness.Install(t, db.URL, server.URL, queued)
	server.Kill()
	c := harness.Serve(t, db.URL, server.URL, queued).Client()
	server.Start()
	var reply string
	testserver.Eventually(t, "Redis is back", func() bool {
		reply = c.Reply("SET n:1 1")
		return !strings.Contains(reply, "TRYAGAIN")
	})
	harness.Contains(t, reply, "(error) ERR", volatile)

	release := holdFlushes(t, db)
	setAppendOnly(t, server, "yes")
	testserver.Eventually(t, "writes are taken", func() bool { return c.Reply("SET n:2 5") == "OK" })
	setAppendOnly(t, server, "no")
	c.Refused("SET n:3 1", volatile)
	release()
	c.Expect("CACHE SYNC", "OK")
	db.Expect("SELECT sum(n) FROM counters", "5")
}
