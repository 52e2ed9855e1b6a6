package history

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/throughline/throughline/integration/harness"
	"github.com/throughline/throughline/internal/testserver"
)

const (
	defaultBound = 2 * time.Second
	boundRows    = 16
	// sharedRows exist from the start, and proxies write them too.
	sharedRows = 2

	boundMapping = `
mappings:
  - {key: "user:{id}:visits", table: users, value: visits}
  - {key: "email:{email}", table: users, value: visits}
  - {key: "board", table: users, sorted_set: id, score: visits}
`
)

// An outsideRun has plain SQL create rows and count them up, beside the proxies' clients.
type outsideRun struct {
	t       *testing.T
	db      database
	proxies []*harness.Proxy
	over    atomic.Bool

	mu  sync.Mutex
	ops []Op
}

func TestOutsideWrites(t *testing.T) {
	t.Parallel()
	var running sync.WaitGroup
	defer running.Wait()
	for name, c := range map[string]struct {
		changes string
		alone   bool
		fault   func(follower *harness.Proxy)
		want    error
	}{
		"no-feed":           {},
		"log-killed":        {changes: "log", fault: (*harness.Proxy).Kill},
		"triggers-stopped":  {changes: "triggers", fault: (*harness.Proxy).Pause},
		"two-single-nodes":  {changes: "triggers", alone: true, fault: (*harness.Proxy).Kill},
		"wrong-declaration": {changes: "off", want: ErrViolated},
	} {
		alongside(t, &running, name, func(t *testing.T) {
			server := testserver.StartPostgres(t, "wal_level=logical")
			r := &outsideRun{t: t, db: database{Database: harness.PostgresOn(t, server, table)}}
			r.db.Run(fmt.Sprintf("INSERT INTO users (id, email) SELECT i, i FROM generate_series(0, %d) i", sharedRows-1))
			file, redisURL := boundMapping, ""
			if !c.alone {
				redisURL = testserver.StartRedis(t).URL
			}
			if c.changes != "" {
				file = "changes: " + c.changes + file
				harness.Install(t, r.db.URL, redisURL, file)
			}
			for range 2 {
				r.proxies = append(r.proxies, harness.Serve(t, r.db.URL, redisURL, file))
			}
			r.record(!c.alone, c.fault)
			oldest, err := JudgeBound(r.ops, defaultBound)
			if !errors.Is(err, c.want) {
				t.Errorf("the verdict is %v, want %v", err, c.want)
			}
			if c.changes == "" && oldest <= 0 {
				t.Error("no read came from a cache")
			}
			t.Logf("%d operations; the oldest change that a read missed was %v old", len(r.ops), oldest.Round(time.Millisecond))
		})
	}
}

// record lets the clients run. With a fault, that strikes the follower once the feed vouches.
func (r *outsideRun) record(proxiesWrite bool, fault func(*harness.Proxy)) {
	var follower *harness.Proxy
	if fault != nil {
		testserver.Eventually(r.t, "a feed vouches", func() bool {
			i := slices.IndexFunc(r.proxies, func(p *harness.Proxy) bool { return strings.Contains(p.Output(), "following the change feed") })
			if i < 0 {
				return false
			}
			follower = r.proxies[i]
			c := follower.Client()
			defer c.Close()
			return strings.Contains(c.Reply("CACHE EXPLAIN board"), "vouched_by:feed")
		})
	}
	var clients sync.WaitGroup
	for i, p := range r.proxies {
		clients.Go(func() { r.useProxy(p, i, proxiesWrite && p != follower) })
	}
	clients.Go(r.useSQL)
	time.Sleep(defaultBound)
	if fault != nil {
		fault(follower)
	}
	time.Sleep(3 * defaultBound)
	r.over.Store(true)
	if fault != nil {
		follower.Kill() // which frees its client
	}
	clients.Wait()
}

func (r *outsideRun) add(op Op, err error) {
	op.Return = Now()
	if err == nil || errors.Is(err, redis.Nil) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.ops = append(r.ops, op)
	}
}

func (r *outsideRun) useSQL() {
	random := rand.New(rand.NewPCG(*seed, 0))
	for !r.over.Load() {
		op := Op{Client: -1, Row: random.IntN(boundRows), Kind: Incr, Outside: true, Call: Now()}
		err := r.db.QueryRow(`INSERT INTO users (id, email, visits) VALUES ($1::int, $1::int, 1)
			ON CONFLICT (id) DO UPDATE SET visits = users.visits + 1 RETURNING visits`, op.Row).Scan(&op.Result.Count)
		if err != nil {
			r.t.Error(err)
			return
		}
		r.add(op, nil)
		time.Sleep(50 * time.Millisecond)
	}
}

func (r *outsideRun) useProxy(p *harness.Proxy, client int, writes bool) {
	c, ctx, random := connect(p.Addr), r.t.Context(), rand.New(rand.NewPCG(*seed, uint64(1+client)))
	defer c.Close()
	for !r.over.Load() {
		op := Op{Client: client, Row: random.IntN(boundRows), Kind: GetCount, Call: Now()}
		var err error
		switch n := random.IntN(30); {
		case n == 0 && writes && op.Row < sharedRows:
			op.Kind = Incr
			op.Result.Count, err = c.Incr(ctx, fmt.Sprintf("user:%d:visits", op.Row)).Result()
		case n < 10:
			op.Result.Count, err = c.Get(ctx, fmt.Sprintf("user:%d:visits", op.Row)).Int64()
		case n < 20:
			op.Result.Count, err = c.Get(ctx, fmt.Sprint("email:", op.Row)).Int64()
		default:
			var score float64
			score, err = c.ZScore(ctx, "board", fmt.Sprint(op.Row)).Result()
			op.Result.Count = int64(score)
		}
		r.add(op, err)
		time.Sleep(2 * time.Millisecond)
	}
}
