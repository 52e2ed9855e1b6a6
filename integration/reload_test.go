package integration

import (
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/throughline/throughline/integration/harness"
	"github.com/throughline/throughline/internal/testserver"
)

func TestReload(t *testing.T) {
	db := harness.SQLite(t, shopTables)
	p := harness.Serve(t, db.URL, "", shopMapping)
	c := p.ClientWith(redis.Options{PoolSize: 1, MaxRetries: -1})
	id := c.Reply("CLIENT ID")

	db.Run("ALTER TABLE users ADD COLUMN city text DEFAULT 'London'")
	const city = shopMapping + `  - {key: "city:{id}", table: users, value: city}` + "\n"
	harness.Contains(t, p.Reload(city+"limits: {connections: 5}"), "msg=reloaded mappings=6", "until a restart", "[limits]")
	c.Expect("GET city:1", "London")

	for text, cause := range map[string]string{
		"mappings: [": "mapping.yaml:1",
		strings.ReplaceAll(city, "value: city", "value: sity"):                         "sity",
		city + "tls: {cert: no.pem, key: no.pem}\nusers: [{password: " + secret + "}]": "no.pem",
	} {
		harness.Contains(t, p.Reload(text), "not reloaded", cause)
		c.Expect("GET city:1", "London")
	}

	p.Reload(city + "users: [{password: " + secret + "}]")
	harness.Contains(t, c.Reply("GET city:1"), "NOAUTH")
	c.Expect("AUTH "+secret, "OK")
	c.Expect("CLIENT ID", id)
	keepsSecret(t, p.Output())
	if code := p.Terminate(); code != 0 {
		t.Errorf("exit code %d", code)
	}
}

func TestNoStaleReadOrLostWriteAcrossReloads(t *testing.T) {
	for name, policy := range map[string]string{"alone": "fresh", "redis": "strong", "behind": "fresh, write: behind"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db, url := harness.Postgres(t, shopTables), ""
			file := "write_behind: {volatile: true}\n" + `mappings: [{key: "n:{id}", table: users, value: visits, consistency: ` + policy + "}]"
			if name != "alone" {
				url = testserver.StartRedis(t).URL
				harness.Install(t, db.URL, url, file)
			}
			p := harness.Serve(t, db.URL, url, file)
			var acknowledged atomic.Int64
			var stop atomic.Bool
			var clients sync.WaitGroup
			for _, command := range []string{"INCR n:1", "INCR n:1", "GET n:1", "GET n:1"} {
				c := p.Client()
				clients.Go(func() {
					for !stop.Load() {
						least, reply := acknowledged.Load(), c.Reply(command)
						if n, err := strconv.ParseInt(reply, 10, 64); err != nil || n < least {
							t.Errorf("%s = %s after %d increments", command, reply, least)
							return
						} else if command == "INCR n:1" {
							acknowledged.Add(1)
						}
					}
				})
			}
			for range 10 {
				harness.Contains(t, p.Reload(file), "msg=reloaded")
				before := acknowledged.Load()
				testserver.Eventually(t, "writes go on", func() bool { return acknowledged.Load() > before+10 })
			}
			stop.Store(true)
			clients.Wait()
			p.Client().Expect("CACHE SYNC", "OK")
			db.Expect("SELECT visits FROM users WHERE id = 1", fmt.Sprint(acknowledged.Load()))
		})
	}
}

func TestFeedGoesOnAfterAReload(t *testing.T) {
	db := harness.Postgres(t, shopTables)
	const file = shopMapping + "changes: triggers"
	harness.Install(t, db.URL, "", file)
	p := harness.Serve(t, db.URL, "", file)
	harness.Contains(t, p.Reload(file), "msg=reloaded")
	c := p.Client()
	for _, name := range []string{"Grace", "Edith"} {
		db.Run("UPDATE users SET name = '" + name + "' WHERE id = 1")
		testserver.Eventually(t, "the change shows", func() bool { return c.Reply("GET user:1:name") == name })
	}
}

func TestReloadKeepsWhatRedisIsOwed(t *testing.T) {
	db, server := harness.SQLite(t, shopTables), testserver.StartRedis(t)
	link := testserver.NewLink(t, server.Addr)
	// Without the epoch record and a bound, only the proxy's memory has the invalidation.
	const file = `{changes: off, mappings: [{key: "user:{id}:name", table: users, value: name, consistency: eventual}]}`
	p := harness.Serve(t, db.URL, "redis://"+link.Addr, file)
	c := p.Client()
	c.Expect("GET user:1:name", "Ada")
	link.Cut()
	c.Expect("SET user:1:name Grace", "OK")
	harness.Contains(t, p.Reload(file), "msg=reloaded")
	link.Restore()
	testserver.Eventually(t, "the row is cached again", func() bool {
		c.Expect("GET user:1:name", "Grace")
		return strings.Contains(c.Reply("CACHE EXPLAIN user:1:name"), "tier:local")
	})
}

func TestReloadKeepsEvictionsThatAreDue(t *testing.T) {
	const file = `mappings: [{key: "name:{id}", table: users, value: name, expires: cache}]`
	db := harness.SQLite(t, shopTables)
	p := harness.Serve(t, db.URL, testserver.StartRedis(t).URL, file)
	c := p.Client()
	c.Expect("EXPIRE name:1 2", "1")
	c.Expect("GET name:1", "Ada")
	db.Run("UPDATE users SET name = 'Grace'")
	p.Reload(file)
	testserver.Eventually(t, "the copy expires", func() bool { return c.Reply("GET name:1") == "Grace" })
}
