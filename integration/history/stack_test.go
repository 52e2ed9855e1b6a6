package history

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/throughline/throughline/integration/harness"
	"github.com/throughline/throughline/internal/testserver"
)

const (
	proxies = 3

	table = `CREATE TABLE users (
		id     integer PRIMARY KEY,
		name   varchar(40) NOT NULL DEFAULT '',
		email  varchar(40) UNIQUE,
		visits bigint NOT NULL DEFAULT 0)`

	mapping = `
mappings:
  - {key: "user:{id}", table: users, on_delete: row, %[1]s}
  - {key: "user:{id}:name", table: users, value: name, %[1]s}
  - {key: "user:{id}:email", table: users, value: email, on_delete: clear, %[1]s}
  - {key: "user:{id}:visits", table: users, value: visits, %[1]s}
  - {key: "email:{email}", table: users, value: id, read_only: true, %[1]s}
`
)

// A setup is all that differs between runs. A run ends once it has reached both
// of its minimums and injected each of its faults.
type setup struct {
	database func(testing.TB) database
	topology func(testing.TB) topology
	policy   string // settings of the table, in YAML's flow style
	faults   []fault
	// installed runs `install`, which makes the epoch record. Faults then last for
	// seconds, so clients pace themselves, and each must end in a working cache.
	installed bool

	seed              uint64
	minOps, minFaults int
}

// A database is a running server with the table in it.
type database struct {
	*harness.Database
	addr    string
	restart func() // as after a crash
}

func postgres(t testing.TB) database {
	// The process crashes and the machine does not, so a commit is durable once
	// its log is written, without fsync.
	server := testserver.StartPostgres(t, "synchronous_commit=on")
	return database{harness.PostgresOn(t, server, table), server.Addr, func() { server.Kill(); server.Start() }}
}

func mysql(t testing.TB) database {
	server := testserver.StartMySQL(t)
	db := harness.MySQLOn(t, server, table)
	db.URL += "?tls=false" // so that the links can see a COMMIT
	return database{db, server.Addr, func() { server.Kill(); server.Start() }}
}

// A topology is running Redis servers, and their URL given an address for each.
// The servers that those lead to are reached directly.
type topology struct {
	servers []*testserver.Redis
	url     func(addrs []string) string

	sentinels *testserver.Sentinels
	cluster   *testserver.Cluster
}

func oneRedis(t testing.TB) topology {
	return topology{
		servers: []*testserver.Redis{testserver.StartRedis(t)},
		url:     func(addrs []string) string { return "redis://" + addrs[0] },
	}
}

func sentinels(t testing.TB) topology {
	s := testserver.StartSentinels(t)
	return topology{
		servers: s.Sentinels, sentinels: s,
		url: func(addrs []string) string { return "redis+sentinel://" + strings.Join(addrs, ",") + "/" + s.Name },
	}
}

func cluster(t testing.TB) topology {
	c := testserver.StartCluster(t, 1)
	return topology{cluster: c, url: func([]string) string { return c.URL }}
}

// start returns a run with that many proxies, and no clients yet.
func (s setup) start(t testing.TB, proxies int) *run {
	r := &run{
		setup: s, t: t, rand: rand.New(rand.NewPCG(s.seed, 0)), db: s.database(t), redis: s.topology(t),
		settled: map[int]Row{}, tally: tally{injected: map[string]int{}},
	}
	if s.installed {
		s.policy += ", max_staleness: 1m" // a copy that a fault has left stale must not end before it is read
		var addrs []string
		for _, server := range r.redis.servers {
			addrs = append(addrs, server.Addr)
		}
		harness.Install(t, r.db.URL, r.redis.url(addrs), fmt.Sprintf(mapping, s.policy))
	}
	for range proxies {
		r.nodes = append(r.nodes, startNode(t, r.db, r.redis, s.policy))
	}
	return r
}

// A node is a proxy with links of its own, so that it can be cut off alone.
type node struct {
	*harness.Proxy
	toDatabase   *testserver.Link
	toRedis      []*testserver.Link
	counted      hits         // of the current process
	acknowledged atomic.Int64 // its clients' writes
}

func startNode(t testing.TB, db database, top topology, policy string) *node {
	n := &node{toDatabase: testserver.NewLink(t, db.addr)}
	var addrs []string
	for _, server := range top.servers {
		link := testserver.NewLink(t, server.Addr)
		n.toRedis, addrs = append(n.toRedis, link), append(addrs, link.Addr)
	}
	url := strings.Replace(db.URL, db.addr, n.toDatabase.Addr, 1)
	n.Proxy = harness.Serve(t, url, top.url(addrs), fmt.Sprintf(mapping, policy))
	return n
}

// connect returns a client that never resends a command.
func connect(addr string) *redis.Client {
	return redis.NewClient(&redis.Options{
		Addr: addr, Protocol: 2, MaxRetries: -1, ReadTimeout: 30 * time.Second,
		DialerRetries: 1, DialerRetryTimeout: time.Millisecond,
		PoolSize: 1000, // go-redis stops dialling for a second after this many failures
	})
}

// info returns the fields of a proxy's or a Redis's INFO.
func info(t testing.TB, addr string) map[string]string {
	c := connect(addr)
	defer c.Close()
	text, err := c.Info(t.Context()).Result()
	harness.Check(t, err)
	fields := map[string]string{}
	for line := range strings.Lines(text) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), ":")
		fields[name] = value
	}
	return fields
}

func number(t testing.TB, text string) int {
	n, err := strconv.Atoi(text)
	harness.Check(t, err)
	return n
}

// hits says where reads were answered.
type hits struct{ local, redis, misses int }

// countInto adds what the proxy has counted since the last call. A killed
// process takes its latest counts with it.
func (n *node) countInto(t testing.TB, total *hits) {
	fields := info(t, n.Addr)
	now := hits{number(t, fields["local_hits"]), number(t, fields["redis_hits"]), number(t, fields["misses"])}
	total.local += now.local - n.counted.local
	total.redis += now.redis - n.counted.redis
	total.misses += now.misses - n.counted.misses
	n.counted = now
}
