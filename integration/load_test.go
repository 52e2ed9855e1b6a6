package integration

import (
	"io"
	"net"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/throughline/throughline/integration/harness"
	"github.com/throughline/throughline/internal/testserver"
)

func TestConcurrentMissesShareAQuery(t *testing.T) {
	const clients, handful = 1000, 5
	server := testserver.StartPostgres(t, "shared_preload_libraries=pg_stat_statements")
	for name, redisURL := range map[string]string{"redis": testserver.StartRedis(t).URL, "alone": ""} {
		t.Run(name, func(t *testing.T) {
			db := harness.PostgresOn(t, server, shopTables, "CREATE EXTENSION pg_stat_statements")
			link := testserver.NewLink(t, server.Addr)
			p := harness.Serve(t, strings.Replace(db.URL, server.Addr, link.Addr, 1), redisURL, shopMapping)
			awaitTier(t, p.Client(), "user:12:name", "local") // all connections are up
			conns := make([]net.Conn, clients)
			for i := range conns {
				conn, err := net.Dial("tcp", p.Addr)
				harness.Check(t, err)
				defer conn.Close()
				harness.Check(t, conn.SetDeadline(time.Now().Add(time.Minute)))
				conns[i] = conn
			}

			for key, want := range map[string]string{"user:1:name": "$3\r\nAda\r\n", "user:404:name": "$-1\r\n"} {
				db.Run("SELECT pg_stat_statements_reset()")
				link.Hang() // no query ends before every client has asked
				for _, conn := range conns {
					_, err := io.WriteString(conn, "GET "+key+"\r\n")
					harness.Check(t, err)
				}
				link.Restore()
				got := make([]byte, len(want))
				for _, conn := range conns {
					if _, err := io.ReadFull(conn, got); err != nil || string(got) != want {
						t.Fatalf("GET %s = %q, %v", key, got, err)
					}
				}
				queries, err := strconv.Atoi(db.Value("SELECT sum(calls) FROM pg_stat_statements WHERE query LIKE '%users%'"))
				if err != nil || queries > handful {
					t.Errorf("%d misses on %s cost %d queries (%v)", clients, key, queries, err)
				}
			}
		})
	}
}

func TestPgbenchTablesUnderRedisBenchmark(t *testing.T) {
	const mapping = `
mappings:
  - {key: "account:{aid}", table: pgbench_accounts}
  - {key: "balance:{aid}", table: pgbench_accounts, value: abalance}
`
	db, redis := harness.Postgres(t), testserver.StartRedis(t)
	harness.Succeed(t, exec.Command(testserver.SharedPostgres(t).Program("pgbench"), "--initialize", "--scale=1", db.URL))
	db.Run("UPDATE pgbench_accounts SET abalance = 4242 WHERE aid = 100000")
	proxies := []*harness.Proxy{harness.Serve(t, db.URL, redis.URL, mapping), harness.Serve(t, db.URL, redis.URL, mapping)}
	c := proxies[0].Client()
	c.Expect("GET balance:100000", "4242")
	c.Expect("SET balance:100000 0", "OK")
	db.Expect("SELECT abalance FROM pgbench_accounts WHERE aid = 100000", "0")

	// benchmark runs on both proxies at once. redis-benchmark fails at the first
	// error reply, and pads its numbers with zeros. Its account 0 is an insert.
	benchmark := func(args string) {
		var running sync.WaitGroup
		for _, p := range proxies {
			running.Go(func() { p.Tool("redis-benchmark", "", strings.Fields("-q "+args)...) })
		}
		running.Wait()
	}
	benchmark("-n 5000 -r 100000 GET balance:__rand_int__")
	benchmark("-n 2000 -r 100000 INCR balance:__rand_int__")
	benchmark("-n 2000 -r 10 INCR balance:__rand_int__")
	benchmark("-n 2000 -c 25 -P 16 INCR balance:1")
	db.Expect("SELECT sum(abalance) FROM pgbench_accounts", "12000")
	for aid := range 10 {
		id := strconv.Itoa(aid)
		c.Expect("HGET account:"+id+" abalance", db.Value("SELECT abalance FROM pgbench_accounts WHERE aid = "+id))
	}

	benchmark("-n 2000 -r 10 SET balance:__rand_int__ -7")
	db.Expect("SELECT sum(abalance) FROM pgbench_accounts WHERE aid < 10", "-70")
	for _, p := range proxies {
		p.Client().Expect("MGET balance:0 balance:1 balance:9", "[-7 -7 -7]")
	}
}
