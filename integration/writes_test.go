package integration

import (
	"strconv"
	"testing"

	"github.com/throughline/throughline/integration/harness"
	"github.com/throughline/throughline/internal/testserver"
)

func TestAWriteIsSeenThroughEveryKey(t *testing.T) {
	onEachStack(t, func(_ *testing.T, db *harness.Database, p *harness.Proxy) {
		c := p.Client()
		c.Expect("GET user:1", adaJSON)
		c.Expect("MGET user:1:name email:ada@example.com email:new@example.com user:7:name", "[Ada 1 <nil> <nil>]")

		c.Expect("HSET user:1 name Grace email new@example.com", "0")
		c.Expect("MGET user:1:name email:ada@example.com email:new@example.com", "[Grace <nil> 1]")
		c.Expect("INCRBY user:1:visits 5", "5")
		c.Expect("HINCRBY user:1 visits -2", "3")
		c.Expect("DEL user:1:email", "1")
		c.Expect("GET user:1", `{"id":1,"name":"Grace","email":null,"visits":3}`)
		c.Expect("EXISTS email:new@example.com", "0")
		db.Expect("SELECT concat(name, visits, secret) FROM users WHERE id = 1 AND email IS NULL", "Grace3hidden")

		c.Expect("SET user:7:name Edsger XX", harness.Nil)
		c.Expect("SET user:7:name Edsger NX", "OK")
		c.Expect("SET user:7:name Tony GET", "Edsger")
		c.Expect("HMGET user:7 name visits", "[Tony 0]")
		c.Expect("DEL user:7", "1")
		c.Expect("GET user:7:name", harness.Nil)
		db.Expect("SELECT count(*) FROM users WHERE id = 7", "0")
	})
}

func TestARejectedWriteChangesNothing(t *testing.T) {
	onEachStack(t, func(_ *testing.T, db *harness.Database, p *harness.Proxy) {
		c := p.Client()
		for command, cause := range map[string]string{
			"HSET user:1 name X email alan@example.com": "email",
			"HSET user:1 name X visits -1":              "visits",
			"HSET user:1 name X visits many":            "visits",
			"HSET user:1 name X nickname x":             "nickname",
			"HSET user:1 name X secret x":               "secret",
			"HSET user:1 name X id 2":                   "id",
			"HDEL user:1 email name":                    "name",
			`SET user:1 {"visits":1,"name":null}`:       "name",
			"MSET user:1:name X user:12:visits -1":      "visits",
			"DECR user:1:visits":                        "visits",
			"SET user:2:visits 1":                       "name",
			"SET email:ada@example.com 1":               "read_only",
			"DEL user:1:name":                           "on_delete",
		} {
			c.Refused(command, cause)
			c.Expect("GET user:1", adaJSON)
		}
		db.Expect("SELECT concat(name, email, visits, secret) FROM users WHERE id = 1", "Adaada@example.com0hidden")
		db.Expect("SELECT count(*) FROM users", "2")
	})
}

func TestPlainSQLIsSeenAfterEviction(t *testing.T) {
	onEachStack(t, func(t *testing.T, db *harness.Database, p *harness.Proxy) {
		harness.Contains(t, p.Reload(unboundedShop), "msg=reloaded")
		c := p.Client()
		awaitTier(t, c, "user:1:name", "local")
		for i, evict := range []string{"CACHE EVICT user:1", "CACHE FLUSH users", "CACHE FLUSH"} {
			db.Run("UPDATE users SET visits = visits + 1")
			c.Expect("GET user:1:visits", strconv.Itoa(i))
			c.Reply(evict)
			c.Expect("GET user:1:visits", strconv.Itoa(i+1))
		}
	})
}

func TestProxiesWithDifferentMappingsSeeEachOthersWrites(t *testing.T) {
	const otherMapping = `
mappings:
  - {key: "account/{id}", table: users, columns: [name, secret], on_delete: row}
  - {key: "hits:{email}", table: users, value: visits}
`
	onEachDatabase(t, func(t *testing.T, create newDatabase) {
		db, redis := create(t, shopTables), testserver.StartRedis(t)
		first := harness.Serve(t, db.URL, redis.URL, shopMapping)
		a, b := first.Client(), harness.Serve(t, db.URL, redis.URL, otherMapping).Client()

		for i := range 50 {
			n := strconv.Itoa(i + 1)
			b.Expect("INCR hits:ada@example.com", n)
			a.Expect("GET user:1:visits", n)
			a.Expect("SET user:1:name "+n, "OK")
			a.Expect("GET user:1:name", n)
			b.Expect("GET account/1", `{"name":"`+n+`","secret":"hidden"}`)
		}
		b.Expect("GET hits:new@example.com", harness.Nil)
		a.Expect("SET user:1:email new@example.com", "OK")
		b.Expect("MGET hits:ada@example.com hits:new@example.com", "[<nil> 50]")

		first.Pause()
		b.Expect("HSET account/1 name Paused", "0")
		first.Resume()
		a.Expect("GET user:1:name", "Paused")

		first.Kill()
		b.Expect("DEL account/1", "1")
		first.Restart()
		first.Client().Expect("MGET user:1:name email:new@example.com", "[<nil> <nil>]")
	})
}

func TestDatabasesOnOneRedisKeepApart(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, create newDatabase) {
		redis := testserver.StartRedis(t)
		for _, name := range []string{"first", "second"} {
			db := create(t, shopTables, "UPDATE users SET name = '"+name+"'")
			harness.Serve(t, db.URL, redis.URL, shopMapping).Client().Expect("GET user:1:name", name)
		}
	})
}
