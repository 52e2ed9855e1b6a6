package bench

import (
	"bufio"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/tidwall/redcon"

	"github.com/throughline/throughline/integration/harness"
	"github.com/throughline/throughline/internal/testserver"
)

const (
	hotKeys = 10_000
	allRows = 500_000
	mapping = `
mappings:
  - {key: "kv:{id}", table: kv, value: v}
  - {key: "big:{id}", table: big, value: v}
  - {key: "user:{id}", table: users}
  - {key: "counter:{id}", table: counters, value: n}
`
)

// value is what a row or a peer's key holds: 100 bytes that tell its id.
func value(id int) string { return fmt.Sprintf("%0100d", id) }

func key(prefix string, id int) string { return fmt.Sprintf("%s:%012d", prefix, id) } // as redis-benchmark spells it

var tables = []string{
	"CREATE TABLE kv (id int PRIMARY KEY, v text NOT NULL)",
	fmt.Sprintf("INSERT INTO kv SELECT i, lpad(i::text, 100, '0') FROM generate_series(0, %d) i", allRows-1),
	"CREATE TABLE big (id int PRIMARY KEY, v text NOT NULL)",
	fmt.Sprintf("INSERT INTO big SELECT id, repeat(v, 10) FROM kv WHERE id < %d", 10*hotKeys),
	"CREATE TABLE users (id int PRIMARY KEY, name text, email text, visits int, bio text)",
	fmt.Sprintf("INSERT INTO users SELECT id, 'Ada', 'ada@example.com', 7, right(v, 70) FROM kv WHERE id < %d", hotKeys),
	"CREATE TABLE counters (id int PRIMARY KEY, n bigint NOT NULL)",
	"INSERT INTO counters VALUES (1, 0)",
	"VACUUM ANALYZE", "CHECKPOINT",
}

// A server is something that speaks the Redis protocol.
type server struct {
	*testserver.Process
	addr   string
	client *redis.Client
}

// A rig is all the servers. Each contender has a Redis of its own.
type rig struct {
	t        testing.TB
	postgres *testserver.Postgres
	db       *harness.Database
	behind   *testserver.Redis // Throughline's

	proxy, second, noLocal *server
	redis, twemproxy       *server
	baseline               *server
	caches                 []*server // of Throughline and the baseline
}

func newRig(t testing.TB) *rig {
	r := &rig{t: t, postgres: testserver.StartPostgres(t, "fsync=on", "synchronous_commit=on", "full_page_writes=on", "shared_buffers=512MB", "max_wal_size=4GB", "max_connections=200")}
	r.db, r.behind = harness.PostgresOn(t, r.postgres, tables...), testserver.StartRedis(t)
	r.proxy, r.second, r.noLocal = r.throughline(""), r.throughline(""), r.throughline("local_cache: 0")

	bare, aside := testserver.StartRedis(t), testserver.StartRedis(t)
	r.redis = r.attach(bare.Process, bare.Addr)
	r.caches = []*server{r.attach(r.behind.Process, r.behind.Addr), r.attach(aside.Process, aside.Addr)}

	dir := t.TempDir()
	r.twemproxy = r.start(func(addr string) *exec.Cmd {
		config := filepath.Join(dir, "nutcracker.yml")
		harness.Check(t, os.WriteFile(config, fmt.Appendf(nil, "pool:\n  listen: %s\n  redis: true\n  servers:\n   - %s:1\n", addr, bare.Addr), 0o600))
		return exec.Command(testserver.Program(t, "nutcracker"), "-c", config, "-o", filepath.Join(dir, "log"), "-p", filepath.Join(dir, "pid"),
			"-a", "127.0.0.1", "-s", strconv.Itoa(testserver.FreePort(t)))
	})
	baseline := filepath.Join(dir, "baseline")
	r.output(exec.Command("go", "build", "-o", baseline, "./baseline"))
	r.baseline = r.start(func(addr string) *exec.Cmd { return exec.Command(baseline, addr, r.db.URL, aside.Addr) })
	return r
}

func (r *rig) throughline(settings string) *server {
	p := harness.Serve(r.t, r.db.URL, r.behind.URL, "changes: off\n"+settings+mapping)
	return r.attach(p.Process, p.Addr)
}

func (r *rig) start(command func(addr string) *exec.Cmd) *server {
	addr := "127.0.0.1:" + strconv.Itoa(testserver.FreePort(r.t))
	p, err := testserver.StartProcess(command(addr), syscall.SIGKILL)
	harness.Check(r.t, err)
	r.t.Cleanup(p.Kill)
	harness.Check(r.t, p.Await(func() bool {
		c, err := net.Dial("tcp", addr)
		return err == nil && c.Close() == nil
	}))
	return r.attach(p, addr)
}

func (r *rig) attach(p *testserver.Process, addr string) *server {
	client := redis.NewClient(&redis.Options{Addr: addr, Protocol: 2, DisableIdentity: true, MaxRetries: -1, PoolSize: clients, ReadTimeout: -1})
	r.t.Cleanup(func() { client.Close() })
	return &server{p, addr, client}
}

func (r *rig) output(cmd *exec.Cmd) string {
	out, err := cmd.CombinedOutput()
	if err != nil {
		r.t.Fatalf("%s: %v\n%s", cmd, err, out)
	}
	return string(out)
}

// each sends a command for each of n ids, and checks what each reply holds. It
// uses a bare connection, as twemproxy hangs up on a client library's HELLO.
func (r *rig) each(s *server, n int, command func(id int) []any, want func(id int) string) {
	conn, err := net.Dial("tcp", s.addr)
	harness.Check(r.t, err)
	defer conn.Close()
	go func() {
		var out []byte
		for id := range n {
			out = redcon.AppendAny(out, command(id))
		}
		_, _ = conn.Write(out) // a failure shows in the replies
	}()
	replies := bufio.NewScanner(conn)
	replies.Split(func(data []byte, _ bool) (int, []byte, error) {
		size, reply := redcon.ReadNextRESP(data)
		return size, reply.Raw, nil
	})
	for id := range n {
		if !replies.Scan() || replies.Bytes()[0] == '-' || !strings.Contains(replies.Text(), want(id)) {
			r.t.Fatalf("%v = %q, %v; want %s", command(id), replies.Text(), replies.Err(), want(id))
		}
	}
}

// warm reads n keys, which checks them and fills the caches.
func (r *rig) warm(s *server, command, prefix string, n int) {
	r.each(s, n, func(id int) []any { return []any{command, key(prefix, id)} }, func(id int) string { return value(id)[30:] })
}

// stock gives a plain Redis the hot keys.
func (r *rig) stock(s *server, prefix string, command func(key string, id int) []any) {
	r.each(s, hotKeys, func(id int) []any { return command(key(prefix, id), id) }, func(int) string { return "" })
}

// chill empties every cache.
func (r *rig) chill() {
	for _, s := range r.caches {
		harness.Check(r.t, s.client.FlushAll(r.t.Context()).Err())
	}
	harness.Check(r.t, r.proxy.client.Do(r.t.Context(), "CACHE", "FLUSH").Err())
}
