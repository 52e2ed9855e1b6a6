package testserver

import (
	"slices"
	"testing"
)

func TestADeposedMasterAnswersUntilItRejoins(t *testing.T) {
	t.Parallel()
	s := StartSentinels(t, "--requirepass", "secret")
	old, rejoin := s.Depose()
	if s.Master() == old || !old.says("OK", "SET", "k", "v") {
		t.Fatal("want two masters, of which the sentinels name the new one")
	}
	rejoin()
	s.Failover()
	if s.Master() != old || !old.says("0", "EXISTS", "k") {
		t.Fatal("want the first master back, without what it took while deposed")
	}
}

func TestClusterMovesASlotAndReplacesAMaster(t *testing.T) {
	t.Parallel()
	const slot = 15495 // of {a}
	c := StartCluster(t, 1, "--requirepass", "secret")
	from, to := c.Owner(slot), c.Masters()[0]
	from.do("MSET", "{a}1", "x", "{a}2", "y")
	finish := c.BeginMove(slot, to)
	if !from.says("1", "DBSIZE") || !to.says("1", "DBSIZE") || !slices.Equal(c.UsedSlots(), []int{slot}) {
		t.Fatal("want a key of the slot on each master")
	}
	finish()
	Eventually(t, "the replica has the keys", func() bool { return c.Nodes[shards].says("2", "DBSIZE") })
	c.KillMaster(to)
	if heir := c.Owner(slot); heir != c.Nodes[shards] || !heir.says("[x y]", "MGET", "{a}1", "{a}2") {
		t.Fatal("want the replica to serve the slot")
	}
}
