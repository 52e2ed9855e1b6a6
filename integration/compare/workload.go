package compare

import (
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/throughline/throughline/integration/harness"
	"github.com/throughline/throughline/internal/testserver"
)

const (
	clients      = 12
	writePercent = 5
	crashEvery   = 500 * time.Millisecond
)

// A bench is the servers that all contenders take turns on.
type bench struct {
	t     testing.TB
	db    *harness.Database
	redis *testserver.Redis
}

// A workload is what every contender is given.
type workload struct {
	seed     uint64
	duration time.Duration
	crashes  int // spread evenly over the duration
	atLeast  int // operations by each client, however long they take
}

// measure runs the workload on a new deployment, after warming it up from an empty Redis.
func (b bench) measure(c contender, w workload) result {
	admin := connect(b.t, b.redis.URL)
	defer admin.Close()
	harness.Check(b.t, admin.FlushAll(ctx).Err())
	d := c.start(b.t, servers{[2]string{b.db.URL, b.db.URL}, b.redis.URL})
	defer d.stop()
	b.run(d, workload{seed: ^w.seed, duration: w.duration / 8})
	r := summarize(b.run(d, w))
	if w.crashes == 0 && r[failures] > 0 {
		b.t.Errorf("%s: %v operations failed without a crash", c.name, r[failures])
	}
	if c.exact && r[staleReads] > 0 { // which a median could hide
		b.t.Errorf("%s: %v stale reads in %+v", c.name, r[staleReads], w)
	}
	return r
}

func (b bench) run(d deployment, w workload) []operation {
	start := time.Now()
	var logs [clients][]operation
	var wg sync.WaitGroup
	defer wg.Wait()
	for client := range clients {
		wg.Go(func() { logs[client] = b.client(d, w, client, start) })
	}
	for i := range w.crashes {
		time.Sleep(time.Until(start.Add(w.duration * time.Duration(i+1) / time.Duration(w.crashes+1))))
		d.crash()
	}
	wg.Wait()
	return slices.Concat(logs[:]...)
}

// client sends one operation after another until the time is up.
func (b bench) client(d deployment, w workload, client int, start time.Time) (log []operation) {
	random := rand.New(rand.NewPCG(w.seed, uint64(client)))
	for time.Since(start) < w.duration || len(log) < w.atLeast {
		op, do := operation{row: firstRow + random.IntN(rows)}, d.read
		if random.IntN(100) < writePercent {
			op.write, do = true, d.write
		}
		var err error
		op.began = time.Since(start)
		op.value, err = do(client%2, op.row)
		op.failed = err != nil
		if op.failed && op.write { // it may have committed: the database knows
			if err := b.db.QueryRow(selectRow, op.row).Scan(&op.value); err != nil {
				b.t.Error(err)
			}
		}
		op.ended = time.Since(start)
		log = append(log, op)
	}
	return log
}
