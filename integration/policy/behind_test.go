package policy

import (
	"flag"
	"fmt"
	"net"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/throughline/throughline/integration/harness"
	"github.com/throughline/throughline/internal/testserver"
)

var outage = flag.Duration("outage", 2*time.Second, "how long the database stays away")

// The sum shows a write that was applied twice, as well as one that was lost.
const hundredStored = "SELECT concat(count(*), ' rows, sum ', coalesce(sum(n), 0)) FROM items WHERE id >= 100"

// queueHundred leaves 100 acknowledged writes in the queue until release.
func queueHundred(s shop, c harness.Client) (release func()) {
	release = s.stall(c)
	for i := range 100 {
		c.Expect(fmt.Sprintf("HINCRBY item:%d n 1", 100+i%10), strconv.Itoa(1+i/10))
	}
	s.db.Expect(hundredStored, "0 rows, sum 0")
	return release
}

func TestQueuedWritesOutliveTheirProxy(t *testing.T) {
	for name, end := range map[string]func(s shop, p *harness.Proxy, release func()){
		"restart": func(_ shop, p *harness.Proxy, release func()) {
			p.Kill()
			release()
			p.Restart()
		},
		"takeover": func(s shop, p *harness.Proxy, release func()) {
			s.serve().Client().Expect("HGET item:100 n", "10")
			p.Kill()
			release()
		},
		"drain": func(s shop, p *harness.Proxy, release func()) {
			p.Signal(syscall.SIGTERM)
			testserver.Eventually(s.t, "the proxy stops listening", func() bool {
				conn, err := net.Dial("tcp", p.Addr)
				return err != nil || conn.Close() != nil
			})
			release()
			if code := p.Wait(); code != 0 {
				s.t.Errorf("exit code %d", code)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			onEachDatabase(t, func(_ *testing.T, s shop) {
				p := s.serve()
				end(s, p, queueHundred(s, p.Client()))
				s.await(hundredStored, "10 rows, sum 100")
			})
		})
	}
}

func TestFlushesOfTheCacheKeepQueuedWrites(t *testing.T) {
	onEachDatabase(t, func(_ *testing.T, s shop) {
		c := s.serve().Client()
		release := queueHundred(s, c)
		c.Expect("SET unmapped x", "OK")
		for _, flush := range []string{"FLUSHALL", "FLUSHDB", "CACHE FLUSH"} {
			c.Expect(flush, "OK")
			c.Expect("HGET item:100 n", "10")
		}
		c.Expect("GET unmapped", harness.Nil)
		release()
		c.Expect("CACHE SYNC", "OK")
		s.db.Expect(hundredStored, "10 rows, sum 100")
	})
}

func TestQueuedDeletes(t *testing.T) {
	onEachDatabase(t, func(_ *testing.T, s shop) {
		c, other := s.serve().Client(), s.serve().Client()
		other.Expect("EXISTS item:1", "1")
		release := s.stall(c)
		c.Expect("HSET item:7 name a", "1")
		c.Expect("HSET item:7 name b", "0")
		c.Expect("DEL item:7", "1")
		c.Expect("DEL item:1", "1")
		c.Expect("EXISTS item:1 item:7", "0")
		other.Expect("EXISTS item:1 item:7", "0")
		const rows = "SELECT count(*) FROM items WHERE id IN (1, 7)"
		s.db.Expect(rows, "1")
		release()
		other.Expect("CACHE SYNC", "OK")
		s.db.Expect(rows, "0")
		c.Expect("EXISTS item:1 item:7", "0")
	})
}

func TestRejectedWriteIsKeptWholeAndRetriedOnce(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, s shop) {
		c := s.serve().Client()
		release := s.stall(c)
		c.Expect("HSET item:1 name first", "0")
		tx := c.TxPipeline()
		tx.HSet(t.Context(), "item:2", "name", "rude")
		tx.HIncrBy(t.Context(), "item:2", "n", 4711)
		_, err := tx.Exec(t.Context())
		harness.Check(t, err)
		c.Expect("HSET item:3 name third", "0")
		release()
		c.Expect("CACHE SYNC", "OK")
		s.db.Expect("SELECT count(*) FROM items WHERE name IN ('first', 'two', 'third') AND n = 0", "3")
		s.db.Expect("SELECT count(*) FROM throughline_dead_letters", "1")
		c.Expect("HMGET item:2 name n", "[two 0]")
		harness.Contains(t, s.run("dead-letters list"), "items", "rude", "4711", "polite")

		retry := "dead-letters retry " + s.db.Value("SELECT id FROM throughline_dead_letters")
		output, _ := harness.Run(t, s.command(retry))
		harness.Contains(t, output, "1 kept", "polite")
		s.db.Run("ALTER TABLE items DROP CONSTRAINT polite")
		harness.Contains(t, s.run(retry), "1 retried")
		output, _ = harness.Run(t, s.command(retry))
		harness.Contains(t, output, "no dead letter")
		s.db.Expect("SELECT concat(name, ' ', n) FROM items WHERE id = 2", "rude 4711")
		c.Expect("HMGET item:2 name n", "[rude 4711]")
	})
}

func TestEachWriteArrivesOnceAfterAnOutage(t *testing.T) {
	onOwnServers(t, func(t *testing.T, s shop, database server) {
		clients := []harness.Client{s.serve().Client(), s.serve().Client()}
		writes := 0
		write := func() {
			writes++
			clients[writes%2].Expect("HINCRBY item:1 n 1", strconv.Itoa(writes))
		}
		clients[0].Expect("HGET item:1 n", "0")
		database.Kill()
		for began := time.Now(); time.Since(began) < *outage && !t.Failed(); time.Sleep(10 * time.Millisecond) {
			write()
		}
		database.Start()
		write()
		s.await("SELECT n FROM items WHERE id = 1", strconv.Itoa(writes))
		s.sync(clients[0])
		s.db.Expect("SELECT n FROM items WHERE id = 1", strconv.Itoa(writes))
		s.db.Expect("SELECT count(*) FROM throughline_dead_letters", "0")
		t.Logf("%d writes over an outage of %v", writes, *outage)
	})
}
