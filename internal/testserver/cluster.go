package testserver

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
)

const shards, slots = 3, 16384

// A Cluster is a Redis Cluster of three shards.
type Cluster struct {
	URL   string   // names the first masters, and has no password
	Nodes []*Redis // the first masters, then their replicas

	t   testing.TB
	ids map[*Redis]string
}

// StartCluster starts three masters, each with that many replicas, which take
// over when it has been silent for 2 s. args go to every node.
func StartCluster(t testing.TB, replicas int, args ...string) *Cluster {
	t.Helper()
	Long(t)
	c := &Cluster{t: t, ids: map[*Redis]string{}}
	var addrs []string
	for i := range shards * (1 + replicas) {
		bus := strconv.Itoa(FreePort(t))
		node := startMember(t, append([]string{
			"--cluster-enabled", "yes", "--cluster-port", bus, "--cluster-node-timeout", "2000",
			"--cluster-replica-validity-factor", "0", "--cluster-allow-replica-migration", "no",
		}, args...))
		id, err := node.client.Do(context.Background(), "CLUSTER", "MYID").Text()
		check(t, err)
		node.do("CLUSTER", "SET-CONFIG-EPOCH", i+1)
		if i < shards {
			node.do("CLUSTER", "ADDSLOTSRANGE", i*slots/shards, (i+1)*slots/shards-1)
			addrs = append(addrs, node.Addr)
		}
		for _, other := range c.Nodes {
			other.do("CLUSTER", "MEET", "127.0.0.1", node.port, bus)
		}
		c.Nodes, c.ids[node] = append(c.Nodes, node), id
	}
	c.URL = "redis+cluster://" + strings.Join(addrs, ",")
	for i, replica := range c.Nodes[shards:] {
		master := c.Nodes[i%shards]
		Eventually(t, "a replica joins its master", func() bool { return replica.says("OK", "CLUSTER", "REPLICATE", c.ids[master]) })
	}
	for i, replica := range c.Nodes[shards:] {
		master := c.Nodes[i%shards]
		Eventually(t, "a replica follows", func() bool { return replica.follows(master) })
		c.await("a replica", func(node *Redis) bool { return node.says(c.ids[replica], "CLUSTER", "REPLICAS", c.ids[master]) })
	}
	c.await("that the cluster is up", serves)
	return c
}

func serves(node *Redis) bool { return node.says("cluster_state:ok", "CLUSTER", "INFO") }

func (c *Cluster) living() []*Redis {
	return slices.DeleteFunc(slices.Clone(c.Nodes), func(node *Redis) bool { return node.Exited() })
}

func (c *Cluster) await(what string, knows func(*Redis) bool) {
	c.t.Helper()
	for _, node := range c.living() {
		Eventually(c.t, node.Addr+" knows "+what, func() bool { return knows(node) })
	}
}

// Masters returns the living masters.
func (c *Cluster) Masters() []*Redis {
	return slices.DeleteFunc(c.living(), func(node *Redis) bool { return !node.isMaster() })
}

// Owner returns the master of a slot.
func (c *Cluster) Owner(slot int) *Redis {
	c.t.Helper()
	return c.ownerSeenBy(c.living()[0], slot)
}

func (c *Cluster) ownerSeenBy(node *Redis, slot int) *Redis {
	c.t.Helper()
	ranges, err := node.client.ClusterSlots(context.Background()).Result() //nolint:staticcheck // the reply that the proxy goes by
	check(c.t, err)
	i := slices.IndexFunc(ranges, func(r redis.ClusterSlot) bool { return r.Start <= slot && slot <= r.End })
	for owner, id := range c.ids {
		if i >= 0 && ranges[i].Nodes[0].ID == id {
			return owner
		}
	}
	return nil
}

// UsedSlots returns the slots that hold keys, in order.
func (c *Cluster) UsedSlots() (used []int) {
	c.t.Helper()
	ctx := context.Background()
	for _, master := range c.Masters() {
		keys, err := master.client.Keys(ctx, "*").Result()
		check(c.t, err)
		replies, err := master.client.Pipelined(ctx, func(p redis.Pipeliner) error {
			for _, key := range keys {
				p.ClusterKeySlot(ctx, key)
			}
			return nil
		})
		check(c.t, err)
		for _, reply := range replies {
			used = append(used, int(reply.(*redis.IntCmd).Val()))
		}
	}
	slices.Sort(used)
	return slices.Compact(used)
}

// Move gives a slot, with its keys, to another master.
func (c *Cluster) Move(slot int, to *Redis) {
	c.t.Helper()
	c.BeginMove(slot, to)()
}

// BeginMove leaves a slot in the middle of a move, with half of its keys (rounded
// up) on the master to. finish returns once every node knows the new owner.
func (c *Cluster) BeginMove(slot int, to *Redis) (finish func()) {
	c.t.Helper()
	from := c.Owner(slot)
	if from == to {
		c.t.Fatalf("slot %d is on %s already", slot, to.Addr)
	}
	keys := func() []string {
		keys, err := from.client.ClusterGetKeysInSlot(context.Background(), slot, 1<<20).Result()
		check(c.t, err)
		return keys
	}
	migrate := func(keys []string) {
		args := []any{"MIGRATE", "127.0.0.1", to.port, "", 0, patience.Milliseconds(), "AUTH2", operator, operator, "KEYS"}
		for _, key := range keys {
			args = append(args, key)
		}
		if len(keys) > 0 {
			from.do(args...)
		}
	}
	to.do("CLUSTER", "SETSLOT", slot, "IMPORTING", c.ids[from])
	from.do("CLUSTER", "SETSLOT", slot, "MIGRATING", c.ids[to])
	all := keys()
	migrate(all[len(all)/2:])
	return func() {
		c.t.Helper()
		for left := keys(); len(left) > 0; left = keys() {
			migrate(left)
		}
		to.do("CLUSTER", "SETSLOT", slot, "NODE", c.ids[to])
		for _, master := range c.Masters() {
			master.do("CLUSTER", "SETSLOT", slot, "NODE", c.ids[to])
		}
		c.await("the slot's new owner", func(node *Redis) bool { return c.ownerSeenBy(node, slot) == to })
	}
}

// KillMaster kills a master and returns once a replica of it serves its slots.
func (c *Cluster) KillMaster(master *Redis) {
	c.t.Helper()
	master.Kill()
	c.await("the master's successor", func(node *Redis) bool {
		return !node.says(c.ids[master], "CLUSTER", "SLOTS") && serves(node)
	})
}

// Revive restarts a killed master, and returns once it could take over again.
func (c *Cluster) Revive(old *Redis) {
	c.t.Helper()
	old.Start()
	var heir int
	Eventually(c.t, "the old master follows its successor", func() bool {
		heir = slices.IndexFunc(c.Nodes, old.follows)
		return heir >= 0
	})
	c.await("that it is back", func(node *Redis) bool {
		return node.says(" slave ", "CLUSTER", "REPLICAS", c.ids[c.Nodes[heir]]) || node == old
	})
}
