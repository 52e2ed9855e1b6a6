package feed

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/throughline/throughline/integration/harness"
	"github.com/throughline/throughline/internal/testserver"
)

// Nothing expires within a test, so only the feed can make a cached row fresh.
const (
	usersTable = "CREATE TABLE users (id bigint PRIMARY KEY, name varchar(40), email varchar(40) UNIQUE, spare int)"
	usersRows  = "INSERT INTO users VALUES (1, 'Ada', 'ada@x', 0), (5, 'Eve', 'eve@x', 0)"
	usersKeys  = `
  - {key: "name:{id}", table: users, value: name, ttl: 1h, missing_ttl: 1h, max_staleness: 1h}
  - {key: "email:{email}", table: users, value: id}
`
)

// mapped is the mapping of "table:{id}" to a table's column v.
func mapped(table string) string {
	return fmt.Sprintf("  - {key: \"%[1]s:{id}\", table: %[1]s, value: v, ttl: 1h, missing_ttl: 1h, max_staleness: 1h}\n", table)
}

// A stack is a database with a feed, a Redis and, once started, a proxy that follows the feed.
type stack struct {
	feed
	t      *testing.T
	db     *harness.Database
	redis  *testserver.Redis
	url    string // how the binary reaches the database
	keys   string // the file's mappings
	proxy  *harness.Proxy
	client harness.Client
}

func newStack(t *testing.T, f feed, db *harness.Database, keys string) *stack {
	return &stack{feed: f, t: t, db: db, redis: testserver.StartRedis(t), url: db.URL, keys: keys}
}

func (s *stack) file() string {
	return fmt.Sprintf("database: %q\nredis: %s\nchanges: %s\nmappings:\n%s", s.url, s.redis.URL, s.changes, s.keys)
}

// command prepares a subcommand with the stack's mapping file.
func (s *stack) command(args ...string) *exec.Cmd {
	cmd := harness.Command(s.t, append(args, "--config", "mapping.yaml")...)
	harness.Check(s.t, os.WriteFile(filepath.Join(cmd.Dir, "mapping.yaml"), []byte(s.file()), 0o600))
	return cmd
}

func (s *stack) succeed(args ...string) string {
	s.t.Helper()
	return harness.Succeed(s.t, s.command(args...))
}

// refused checks that a subcommand fails and says these things.
func (s *stack) refused(subcommand string, parts ...string) string {
	s.t.Helper()
	output, code := harness.Run(s.t, s.command(subcommand))
	if code <= 0 {
		s.t.Errorf("%s exited with %d:\n%s", subcommand, code, output)
	}
	harness.Contains(s.t, output, parts...)
	return output
}

func (s *stack) serve() *harness.Proxy { return harness.Serve(s.t, s.url, s.redis.URL, s.file()) }

// start installs the feed and starts its follower.
func (s *stack) start() *stack {
	s.t.Helper()
	s.succeed("install")
	s.use(s.serve())
	return s
}

func follows(p *harness.Proxy) bool { return strings.Contains(p.Output(), "following the change feed") }

// use waits until p follows the feed, and reads through it from then on.
func (s *stack) use(p *harness.Proxy) {
	s.t.Helper()
	testserver.Eventually(s.t, "the proxy follows the feed", func() bool { return follows(p) })
	s.proxy, s.client = p, p.Client()
}

func (s *stack) restart() {
	s.t.Helper()
	s.proxy.Restart()
	s.use(s.proxy)
}

// cache checks pairs of a key and its value, which caches them.
func (s *stack) cache(pairs ...string) {
	s.t.Helper()
	for i := 0; i < len(pairs); i += 2 {
		s.client.Expect("GET "+pairs[i], pairs[i+1])
		s.client.Expect("GET "+pairs[i], pairs[i+1])
	}
}

// await waits until each key has its value.
func (s *stack) await(pairs ...string) {
	s.t.Helper()
	for i := 0; i < len(pairs); i += 2 {
		testserver.Eventually(s.t, pairs[i]+" is "+pairs[i+1], func() bool { return s.client.Reply("GET", pairs[i]) == pairs[i+1] })
	}
}

// change runs a statement past the proxy, and waits until each key has its value.
func (s *stack) change(statement string, pairs ...string) {
	s.t.Helper()
	s.db.Run(statement)
	s.await(pairs...)
}

func (s *stack) awaitSQL(condition string) {
	s.t.Helper()
	testserver.Eventually(s.t, condition, func() bool { return s.db.Value("SELECT CASE WHEN "+condition+" THEN 1 ELSE 0 END") == "1" })
}
