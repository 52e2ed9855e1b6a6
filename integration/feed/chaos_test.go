package feed

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/throughline/throughline/integration/harness"
	"github.com/throughline/throughline/internal/testserver"
)

const accounts = 2000

// Most rows are written once or never, so a later event does not hide a missed one.
var chaosScript = fmt.Sprintf(`\set a random(1, %[1]d)
\set b random(1, %[1]d)
BEGIN;
INSERT INTO accounts VALUES (:a, 1) ON CONFLICT (id) DO UPDATE SET v = accounts.v + 1;
DELETE FROM accounts WHERE id = :b AND id %% 5 = 0;
UPDATE users SET spare = spare + 1, name = :a WHERE id = 1;
COMMIT;
`, accounts)

// TestChaos kills the feed's proxy and Redis in turn, under pgbench and readers.
func TestChaos(t *testing.T) {
	for _, f := range feeds {
		if f.dialect == postgres {
			t.Run(f.changes, func(t *testing.T) { chaos(t, f) })
		}
	}
}

func chaos(t *testing.T, f feed) {
	server := startPostgres(t)
	s := newStack(t, f, harness.PostgresOn(t, server, usersTable, usersRows, "CREATE TABLE accounts (id int PRIMARY KEY, v int)",
		fmt.Sprintf("INSERT INTO accounts SELECT generate_series(1, %d, 2), 0", accounts)), usersKeys+mapped("accounts"))
	s.redis = testserver.StartRedis(t, "--appendonly", "yes") // so that old entries come back
	proxies := []*harness.Proxy{s.start().proxy, s.serve()}

	var readers sync.WaitGroup
	var reads atomic.Int64
	ctx, stopReaders := context.WithCancel(t.Context())
	defer readers.Wait()
	defer stopReaders()
	for i, p := range proxies {
		client, random := p.Client(), rand.New(rand.NewPCG(1, uint64(i)))
		readers.Go(func() {
			for ctx.Err() == nil {
				keys := []string{"name:1"}
				for range 50 {
					keys = append(keys, fmt.Sprint("accounts:", 1+random.IntN(accounts)))
				}
				if client.MGet(ctx, keys...).Err() == nil {
					reads.Add(1)
				}
			}
		})
	}

	script := filepath.Join(t.TempDir(), "script.sql")
	harness.Check(t, os.WriteFile(script, []byte(chaosScript), 0o600))
	pgbench, err := testserver.StartProcess(exec.Command(server.Program("pgbench"),
		"-n", "-c", "2", "-R", "200", "-T", "300", "--max-tries", "10", "--random-seed", "1", "-f", script, s.db.URL), syscall.SIGKILL)
	harness.Check(t, err)
	defer pgbench.Kill()
	work := func() {
		enough := reads.Load() + 100
		s.awaitSQL("(SELECT spare FROM users WHERE id = 1) > 100 + " + s.db.Value("SELECT spare FROM users WHERE id = 1"))
		testserver.Eventually(t, "reads", func() bool { return reads.Load() >= enough })
	}
	killFollower := func() {
		proxies[0].Kill()
		work()
		s.use(proxies[1])
		proxies[0].Restart()
		slices.Reverse(proxies)
	}
	for range 2 {
		work()
		killFollower()
		s.redis.Kill()
		work()
		s.redis.Start()
		// Either proxy may be the follower by now; make it the first.
		proxies[1].Kill()
		s.restart()
		proxies[1].Restart()
	}
	work()
	killFollower() // last, as a restart of Redis would empty the cache of what this left
	work()
	pgbench.Kill()
	s.awaitSQL("NOT EXISTS (SELECT FROM pg_stat_activity WHERE application_name = 'pgbench')")
	s.cache("name:5", "Eve")
	s.change("UPDATE users SET name = 'Last' WHERE id = 5", "name:5", "Last")
	stopReaders()
	readers.Wait()

	t.Log(s.succeed("audit"))
	for id := 1; id <= accounts; id++ {
		s.client.Expect(fmt.Sprint("GET accounts:", id), s.db.Value(fmt.Sprintf("SELECT (SELECT v FROM accounts WHERE id = %d)", id)))
	}
}
