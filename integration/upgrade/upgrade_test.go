package upgrade

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/throughline/throughline/integration/harness"
	"github.com/throughline/throughline/internal/testserver"
	"github.com/throughline/throughline/schema"
)

func TestReleasedExampleParses(t *testing.T) {
	_, err := schema.Parse("example.yaml", []byte(read(t, "example.yaml")), schema.Overrides{})
	harness.Check(t, err)
}

var cached = regexp.MustCompile(`tier[: ](local|redis)`)

func TestReleasedStateIsTakenOver(t *testing.T) {
	for _, d := range dialects {
		t.Run(d.name, func(t *testing.T) {
			t.Parallel()
			db := d.open(t, read(t, d.name+".sql"))
			if d.name == "mariadb" {
				movePosition(t, db)
			}
			redisURL := restoreRedis(t, db, d)
			mapping := read(t, "mapping.yaml") + d.settings
			run := func(args ...string) string {
				t.Helper()
				cmd := harness.ServeCommand(t, mapping, "--database", db.URL, "--redis", redisURL)
				cmd.Args = slices.Replace(cmd.Args, 1, 2, args...)
				return harness.Succeed(t, cmd)
			}
			run("install")
			run("check")
			harness.Contains(t, run("dead-letters", "list"),
				`"write"`, `counters id="2": label="taken"`,
				`"message"`, "events, partition 0, offset 0", "broker.format is canal",
				`"invalidation"`, `users"], entries: 1`)

			p := harness.Serve(t, db.URL, redisURL, mapping)
			c := p.Client()
			await := func(key, want string) {
				t.Helper()
				testserver.Eventually(t, key+" is cached as "+want, func() bool {
					return c.Reply("GET", key) == want && cached.MatchString(c.Reply("CACHE EXPLAIN", key))
				})
			}
			c.Expect("GET name:1", "Ann") // Redis has Ada
			await("name:1", "Ann")
			testserver.Eventually(t, "the queues are empty", func() bool {
				return c.Reply("CACHE SYNC") == "OK" && db.Value("SELECT count(*) FROM throughline_repairs") == "0"
			})
			db.Expect("SELECT n FROM counters WHERE id = 1", "112")
			db.Expect("SELECT n FROM counters WHERE id = 3", "30")
			db.Expect("SELECT count(*) FROM counters WHERE id = 4", "0")
			c.Expect("MGET count:1 count:3 count:4", "[112 30 <nil>]")

			await("name:2", "Bob")
			await("name:3", "Cyd")
			db.Run("UPDATE users SET name = 'new' WHERE id > 1", "UPDATE counters SET label = NULL")
			harness.Contains(t, run("dead-letters", "retry", "--all"), "1 retried", "2 retried", "3 retried")
			await("name:2", "new")
			await("name:3", "new")
			db.Expect("SELECT label FROM counters WHERE id = 2", "taken")
			db.Expect("SELECT count(*) FROM throughline_dead_letters", "0")

			c.Expect("INCR count:1", "113")
			c.Expect("CACHE SYNC", "OK")
			db.Expect("SELECT n FROM counters WHERE id = 1", "113")
			if d.name == "mariadb" {
				testserver.Eventually(t, "the feed is followed", func() bool { return strings.Contains(p.Output(), "following the change feed") })
				if strings.Contains(p.Output(), "has a gap") {
					t.Error("the feed did not resume at the stored position")
				}
			}
		})
	}
}
