package history

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/throughline/throughline/integration/harness"
	"github.com/throughline/throughline/internal/testserver"
)

// These faults need the epoch record. They do not overlap with each other.
var (
	sentinelFaults = []fault{{"deposed-master", NeverStale, depose}, {"failback", NeverStale, failBack}}
	clusterFaults  = []fault{{"reshard", NeverStale, reshard}, {"killed-master", NeverStale, killMaster}}
	partitions     = []fault{{"partition", NeverStale, partition(false)}, {"partition-kill", NeverStale, partition(true)}}
)

func (r *run) others(victim *node) []*node {
	return slices.DeleteFunc(slices.Clone(r.nodes), func(n *node) bool { return n == victim })
}

// harass kills or stops a proxy in the middle of a fault, if the run is to mix them.
func (r *run) harass(victim *node) {
	if *mix && r.rand.IntN(2) == 0 {
		others := r.others(victim)
		[]func(*run, *node, func()) bool{kill, stop}[r.rand.IntN(2)](r, others[r.rand.IntN(len(others))], func() {})
	}
}

// awaitWrite writes row 0, which no client uses.
func (r *run) awaitWrite(n *node) {
	c := connect(n.Addr)
	defer c.Close()
	testserver.Eventually(r.t, "the proxy at "+n.Addr+" takes a write", func() bool {
		return c.Incr(r.t.Context(), "user:0:visits").Err() == nil
	})
}

// awaitRecovery waits until a proxy takes writes, and caches and serves absent
// rows that nobody has read before: enough of them to reach each master.
func (r *run) awaitRecovery(n *node) {
	r.awaitWrite(n)
	c := n.Client()
	defer c.Close()
	hits := info(r.t, n.Addr)["local_hits"]
	var keys []any
	for range 24 {
		r.probes++
		keys = append(keys, fmt.Sprint("user:", -r.probes))
	}
	testserver.Eventually(r.t, "the proxy at "+n.Addr+" caches rows", func() bool {
		time.Sleep(r.pause())
		c.Reply("MGET", keys...)
		return !slices.ContainsFunc(keys, func(key any) bool { return !strings.Contains(c.Reply("CACHE EXPLAIN", key), "tier:local") })
	})
	testserver.Eventually(r.t, "the proxy at "+n.Addr+" has hits", func() bool {
		c.Reply("MGET", keys...)
		return info(r.t, n.Addr)["local_hits"] != hits
	})
}

// isolate cuts a proxy off from Redis or, under Sentinel, from the sentinels only.
func isolate(n *node, harm func(*testserver.Link)) (mend func()) {
	for _, link := range n.toRedis {
		harm(link)
	}
	return func() {
		for _, link := range n.toRedis {
			link.Restore()
		}
	}
}

// carryOn lets clients work on a new master, which the victim was not told of.
func (r *run) carryOn(victim *node) {
	r.harass(victim)
	await := r.awaitWrite
	if *mix && r.rand.IntN(2) == 0 {
		await = r.awaitRecovery
	}
	for _, n := range r.others(victim) {
		await(n)
	}
	r.sleep(500 * time.Millisecond)
}

// depose leaves two masters, and the victim with no word of the new one.
func depose(r *run, victim *node, _ func()) bool {
	defer isolate(victim, (*testserver.Link).Cut)()
	_, rejoin := r.redis.sentinels.Depose()
	r.carryOn(victim)
	rejoin()
	return true
}

// failBack ends on the master that the victim has believed in all along.
func failBack(r *run, victim *node, _ func()) bool {
	defer isolate(victim, (*testserver.Link).Hang)()
	r.redis.sentinels.Failover()
	r.carryOn(victim)
	r.redis.sentinels.Failover()
	return true
}

// reshard moves up to 16 of the slots in use, and lingers while they are split.
func reshard(r *run, victim *node, _ func()) bool {
	c := r.redis.cluster
	slots := r.usedSlots()
	var finishes []func()
	for _, slot := range slots[:min(len(slots), 16)] {
		owner := c.Owner(slot)
		others := slices.DeleteFunc(c.Masters(), func(m *testserver.Redis) bool { return m == owner })
		finishes = append(finishes, c.BeginMove(slot, others[r.rand.IntN(len(others))]))
	}
	r.harass(victim)
	r.linger()
	for _, finish := range finishes {
		finish()
		r.sleep(100 * time.Millisecond)
	}
	return true
}

// usedSlots returns them in random order.
func (r *run) usedSlots() (slots []int) {
	testserver.Eventually(r.t, "the cluster holds keys", func() bool {
		slots = r.redis.cluster.UsedSlots()
		return len(slots) > 0
	})
	r.rand.Shuffle(len(slots), func(i, j int) { slots[i], slots[j] = slots[j], slots[i] })
	return slots
}

func killMaster(r *run, victim *node, _ func()) bool {
	c := r.redis.cluster
	master := c.Owner(r.usedSlots()[0])
	c.KillMaster(master)
	r.carryOn(victim)
	c.Revive(master)
	return true
}

// partition lasts, under fresh, until the victim's clients have had writes
// acknowledged without Redis. If fatal, it dies before it sees Redis again.
func partition(fatal bool) func(*run, *node, func()) bool {
	return func(r *run, victim *node, _ func()) bool {
		harms := []func(*testserver.Link){(*testserver.Link).Cut, (*testserver.Link).Hang}
		mend := isolate(victim, harms[r.rand.IntN(len(harms))])
		r.harass(victim)
		if strings.Contains(r.policy, "fresh") {
			enough := victim.acknowledged.Load() + int64(len(roles)) + 10 // those in flight do not count
			testserver.Eventually(r.t, "writes go on without Redis", func() bool { return victim.acknowledged.Load() >= enough })
		} else {
			time.Sleep(time.Second) // the proxy's patience with Redis
		}
		r.sleep(500 * time.Millisecond)
		if !fatal {
			mend()
			return true
		}
		return kill(r, victim, func() {
			isolate(victim, (*testserver.Link).Cut) // what a hung link holds is lost too
			r.carryOn(victim)
			mend()
		})
	}
}

// Each order of events here would give a stale read but for the epoch record.
func TestTheRecordPreventsAStaleRead(t *testing.T) {
	t.Parallel()
	var running sync.WaitGroup
	defer running.Wait()
	for name, c := range map[string]struct {
		topology func(testing.TB) topology
		write    func(r *run, reader, writer *node, set func())
	}{
		"partition": {oneRedis, func(_ *run, _, writer *node, set func()) {
			isolate(writer, (*testserver.Link).Cut)
			set()
			writer.Kill()
		}},
		"deposed-master": {sentinels, func(r *run, reader, _ *node, set func()) {
			isolate(reader, (*testserver.Link).Cut)
			old, _ := r.redis.sentinels.Depose()
			r.awaitLeaving(old)
			set()
		}},
	} {
		alongside(t, &running, name, func(t *testing.T) {
			r := setup{database: postgres, topology: c.topology, policy: "consistency: fresh", installed: true}.start(t, 2)
			reader, writer := r.nodes[0], r.nodes[1]
			r.db.Run("INSERT INTO users (id, name) VALUES (1, 'old')")
			r.awaitRecovery(reader)
			r.awaitRecovery(writer)

			var ops []Op
			do := func(n *node, op Op, command ...any) {
				client := n.Client()
				testserver.Eventually(t, "an answer", func() bool {
					op.Row, op.Outcome, op.Call = 1, OK, Now()
					harness.Check(t, op.record(client.Do(t.Context(), command...)))
					op.Return = Now()
					ops = append(ops, op)
					return op.Outcome == OK
				})
			}
			do(reader, Op{Kind: GetName}, "GET", "user:1:name")
			c.write(r, reader, writer, func() { do(writer, Op{Kind: SetName, Arg: Row{Name: "new"}}, "SET", "user:1:name", "new") })
			do(reader, Op{Kind: GetName}, "GET", "user:1:name")
			if err := Judge(ops, map[int]Row{1: {Exists: true, Name: "old"}}, NeverStale); err != nil {
				t.Error(err)
			}
		})
	}
}

// awaitLeaving waits until a proxy listens for notices on the successor of old.
func (r *run) awaitLeaving(old *testserver.Redis) {
	servers := r.redis.sentinels.Servers
	c := connect(servers[1-slices.Index(servers, old)].Addr)
	defer c.Close()
	testserver.Eventually(r.t, "a proxy uses the new master", func() bool {
		return len(c.PubSubChannels(r.t.Context(), "__throughline:*").Val()) > 0
	})
}
