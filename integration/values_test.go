package integration

import (
	"strings"
	"testing"

	"github.com/throughline/throughline/integration/harness"
	"github.com/throughline/throughline/internal/testserver"
)

// awaitTier reads key until the proxy says that it comes from tier.
func awaitTier(t *testing.T, c harness.Client, key, tier string) {
	t.Helper()
	testserver.Eventually(t, key+" to be in the "+tier+" tier", func() bool {
		c.Reply("GET " + key)
		return strings.Contains(c.Reply("CACHE EXPLAIN "+key), "tier:"+tier)
	})
}

// tiers is two proxies on one Redis, of which one has no local tier.
type tiers struct {
	t             *testing.T
	local, remote harness.Client
}

func newTiers(t *testing.T, db *harness.Database, mapping string) tiers {
	redis := testserver.StartRedis(t)
	return tiers{
		t:      t,
		local:  harness.Serve(t, db.URL, redis.URL, mapping).Client(),
		remote: harness.Serve(t, db.URL, redis.URL, "local_cache: 0"+mapping).Client(),
	}
}

// expect reads key as it stands, then from the database, Redis and the local tier.
func (s tiers) expect(key, want string) {
	s.t.Helper()
	s.local.Expect("GET "+key, want)
	s.local.Reply("CACHE EVICT " + key)
	harness.Contains(s.t, s.remote.Reply("CACHE EXPLAIN "+key), "tier:database")
	s.remote.Expect("GET "+key, want)
	awaitTier(s.t, s.remote, key, "redis")
	s.remote.Expect("GET "+key, want)
	awaitTier(s.t, s.local, key, "local")
	s.local.Expect("GET "+key, want)
}

func TestValuesFromEveryTier(t *testing.T) {
	const table = `
CREATE TABLE things (id bigint PRIMARY KEY, note text, big bigint, price decimal(8,2));
INSERT INTO things VALUES (1, NULL, 9007199254740993, NULL), (2, '', NULL, NULL)`
	const mapping = `
mappings:
  - {key: "thing:{id}", table: things}
  - {key: "thing:{id}:note", table: things, value: note}
  - {key: "thing:{id}:big", table: things, value: big}
  - {key: "thing:{id}:price", table: things, value: price}
`
	onEachDatabase(t, func(t *testing.T, create newDatabase) {
		db := create(t, table)
		s := newTiers(t, db, mapping)
		s.expect("thing:1:note", harness.Nil)
		s.expect("thing:2:note", "")
		s.expect("thing:3", harness.Nil)
		s.expect("thing:1:big", "9007199254740993")

		s.remote.Expect("SET thing:1:price 3.5", "OK")
		s.expect("thing:1:price", "3.50")
		s.expect("thing:1", `{"id":1,"note":null,"big":9007199254740993,"price":3.50}`)

		const row = `{"id":9223372036854775807,"note":"';--\"é😀","big":9007199254740995,"price":-0.10}`
		s.remote.Expect("SET thing:9223372036854775807 "+row, "OK")
		s.expect("thing:9223372036854775807", row)
		db.Expect("SELECT big FROM things WHERE id = 9223372036854775807", "9007199254740995")
	})
}

func TestPostgresTypesInAnotherTimeZone(t *testing.T) {
	db := harness.PostgresOn(t, testserver.StartPostgres(t, "timezone=Asia/Shanghai", "datestyle=German"), `
CREATE TABLE events (id int PRIMARY KEY, at timestamptz, day date, done boolean, raw bytea, doc jsonb, ref uuid);
INSERT INTO events VALUES (1, '2024-03-01 08:00:00.123456', '2024-03-01', true, '\x00ff', '[1]', 'A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11')`)
	s := newTiers(t, db, `
mappings:
  - {key: "event:{id}", table: events}
  - {key: "event:{id}:at", table: events, value: at}
  - {key: "event:{id}:raw", table: events, value: raw}
`)
	const fields = `"at":"2024-03-01T00:00:00.123456Z","day":"2024-03-01","done":true,"raw":"AP8=","doc":[1],"ref":"a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"}`
	s.expect("event:1", `{"id":1,`+fields)
	s.expect("event:1:raw", "\x00\xff")

	s.remote.Expect("SET event:2 {"+fields, "OK")
	db.Expect("SELECT count(DISTINCT (at, day, done, raw, doc, ref)) FROM events", "1")
	s.remote.Expect("SET event:2:at 2024-03-01T08:00:00.000001+08:00", "OK")
	s.expect("event:2:at", "2024-03-01T00:00:00.000001Z")
}

func TestKeysNameOneRowEach(t *testing.T) {
	const pairs = `
CREATE TABLE pairs (a varchar(9), b varchar(9), v text, PRIMARY KEY (a, b));
INSERT INTO pairs VALUES ('x:y', 'z', 'left'), ('x', 'y:z', 'right')`
	const mapping = shopMapping + `
  - {key: "ab:{a}:{b...}", table: pairs, value: v}
  - {key: "ba:{b}:{a...}", table: pairs, value: v}
`
	onEachDatabase(t, func(t *testing.T, create newDatabase) {
		db := create(t, shopTables, pairs)
		s := newTiers(t, db, mapping)

		s.expect("user:12:name", "Alan")
		for _, c := range []harness.Client{s.local, s.remote} {
			c.Expect("GET user:12ab", harness.Nil)
			c.Refused("SET user:12ab:name X", "id")
		}
		db.Expect("SELECT name FROM users WHERE id = 12", "Alan")

		s.expect("user:007:name", harness.Nil)
		s.remote.Expect("SET user:7:name James", "OK")
		s.expect("user:007:name", "James")

		s.expect("ba:z:x:y", "left")
		s.expect("ab:x:y:z", "right")
		s.remote.Expect("SET ab:x:y:z changed", "OK")
		s.expect("ba:z:x:y", "left")
		s.expect("ab:x:y:z", "changed")
	})
}

func TestMySQLKeys(t *testing.T) {
	db := harness.MySQL(t, `
CREATE TABLE people (name varchar(20) COLLATE utf8mb4_general_ci PRIMARY KEY, big bigint unsigned UNIQUE, raw binary(2) UNIQUE, n int)`)
	s := newTiers(t, db, `
mappings:
  - {key: "name:{name}", table: people, on_delete: row}
  - {key: "name:{name}:n", table: people, value: n}
  - {key: "big:{big}", table: people, value: n}
  - {key: "raw:{raw}", table: people, value: n}
`)
	const spellings = "MGET name:JOSE:n name:josé:n big:18446744073709551615 raw:\x00\xff"
	s.local.Expect(spellings, "[<nil> <nil> <nil> <nil>]")
	s.remote.Expect(`SET name:José {"big":18446744073709551615,"raw":"AP8=","n":1}`, "OK")
	s.local.Expect(spellings, "[1 1 1 1]")
	s.remote.Expect("INCR name:jose:n", "2")
	s.remote.Expect("INCR raw:\x00\xff", "3")
	s.local.Expect(spellings, "[3 3 3 3]")
	s.expect("name:JOSÉ", `{"name":"José","big":18446744073709551615,"raw":"AP8=","n":3}`)
	s.remote.Expect("DEL name:JOSE", "1")
	s.local.Expect(spellings, "[<nil> <nil> <nil> <nil>]")
}
