package policy

import (
	"net"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/throughline/throughline/integration/harness"
	"github.com/throughline/throughline/internal/testserver"
)

func TestServeChecksWhatTheQueueNeeds(t *testing.T) {
	db := harness.Postgres(t, tables...)
	refused := func(s shop, parts ...string) {
		t.Helper()
		output, code := harness.Run(t, s.command("serve --listen 127.0.0.1:0"))
		if harness.Contains(t, output, parts...); code <= 0 {
			t.Errorf("exit code %d, want a refusal", code)
		}
	}
	refused(shop{t, db, testserver.StartRedis(t)}, "throughline install")
	refused(newShop(t, db, "--maxmemory-policy", "allkeys-lru"), "allkeys-lru", "CONFIG SET maxmemory-policy")
}

func TestWaitReplicas(t *testing.T) {
	s := newShop(t, harness.Postgres(t, tables...), "--repl-diskless-sync-delay", "0")
	host, port, err := net.SplitHostPort(s.redis.Addr)
	harness.Check(t, err)
	replica := testserver.StartRedis(t, "--replicaof", host, port)
	p := harness.Serve(t, s.db.URL, s.redis.URL, "write_behind: {wait_replicas: 1, volatile: true}"+mappings)
	c := p.Client()
	testserver.Eventually(t, "the replica confirms", func() bool { return c.Reply("SET stock:1 1") == "OK" })

	replica.Pause()
	harness.Contains(t, c.Reply("HINCRBY item:1 n 1"), "(error) UNKNOWN", "0 of 1 replicas")
	replica.Resume()

	// What is acknowledged survives the loss of the master.
	release := queueHundred(s, c)
	s.redis.Kill()
	p.Kill()
	release()
	admin := redis.NewClient(&redis.Options{Addr: replica.Addr})
	defer admin.Close()
	harness.Check(t, admin.Do(t.Context(), "REPLICAOF", "NO", "ONE").Err())
	s.redis = replica
	s.serve()
	s.await(hundredStored, "10 rows, sum 100")
	s.db.Expect("SELECT n FROM items WHERE id = 1", "1")
}

func TestPreload(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, s shop) {
		s.db.Run("INSERT INTO stock VALUES (1, 10), (2, 20)")
		p := harness.Serve(t, s.db.URL, s.redis.URL, `
changes: off
mappings:
  - {key: "item:{id}", table: items, value: name, preload: {where: "id < 3"}}
  - {key: "stock:{id}", table: stock, value: units}
`)
		before, _, _ := strings.Cut(p.Output(), "msg=listening")
		harness.Contains(t, before, "msg=preloaded", "rows=2")
		c := p.Client()
		c.Expect("CACHE PRELOAD stock", "2")
		c.Refused("CACHE PRELOAD nothing", "nothing")

		// Without a feed, only the rows that were not cached show this.
		s.db.Run("UPDATE items SET name = 'new'", "UPDATE stock SET units = 0")
		c.Expect("MGET item:1 item:2 item:3 stock:1 stock:2", "[one two new 10 20]")
	})
}

func TestPreloadKeepsAQueuedWrite(t *testing.T) {
	onEachDatabase(t, func(_ *testing.T, s shop) {
		c, other := s.serve().Client(), s.serve().Client()
		release := s.stall(c)
		c.Expect("HSET item:1 name queued", "0")
		other.Expect("CACHE PRELOAD items", "3")
		other.Expect("HGET item:1 name", "queued")
		release()
		other.Expect("CACHE SYNC", "OK")
		s.db.Expect("SELECT name FROM items WHERE id = 1", "queued")
	})
}
