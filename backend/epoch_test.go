package backend

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/throughline/throughline/backend/audit"
	"github.com/throughline/throughline/backend/cache"
	"github.com/throughline/throughline/backend/cache/shared"
	"github.com/throughline/throughline/backend/clock"
	"github.com/throughline/throughline/backend/fault"
	"github.com/throughline/throughline/backend/write"
	"github.com/throughline/throughline/internal/testserver"
	"github.com/throughline/throughline/schema"
)

func TestAWriterThatIsCutOffLeavesNothingStale(t *testing.T) {
	w := newWorld(t)
	writer, reader := w.node(setup{record: true}), w.node(setup{record: true, level: schema.Strong})
	reader.wantCached("name:1", "A")
	writer.link.Cut() // and never reaches Redis again, as if it had died

	finish := writer.db.afterCommit.hold(func() { writer.set("name:1", "B") })
	reader.want("name:1", "B")
	finish()
	reader.set("name:2", "still writable")
	writer.set("name:1", "C")
	reader.wantCached("name:1", "C")
	writer.want("name:2", "still writable")
}

func TestAWriteWhoseFenceAndInvalidationAreLostLeavesNothingStale(t *testing.T) {
	w := newWorld(t)
	writer, reader := w.node(setup{record: true}), w.node(setup{record: true})
	finish := writer.db.beforeCommit.hold(func() { writer.set("name:1", "B") })
	writer.link.Cut()
	w.do("FLUSHALL")
	reader.wantCached("name:1", "A")
	finish()
	reader.want("name:1", "B")
}

func TestWithoutTheRecordNothingGoesPastRedis(t *testing.T) {
	w := newWorld(t)
	writer, reader := w.node(setup{}), w.node(setup{})
	reader.wantCached("name:1", "A")
	writer.link.Cut()
	evict := func() error { return writer.Evict([]schema.Key{writer.key("name:1")}) }
	for what, err := range map[string]error{"write": writer.try(writer.setting("name:1", "B")), "evict": evict(), "flush": writer.EvictTable("")} {
		if !errors.Is(err, fault.ErrTryAgain) || !strings.Contains(err.Error(), "throughline install") {
			t.Errorf("%s: %v", what, err)
		}
	}
	writer.want("name:1", "A")

	w.node(setup{record: true}).Close() // the running proxies take it up
	w.exec("UPDATE users SET name = 'C'")
	testserver.Eventually(t, "the eviction succeeds", func() bool { return evict() == nil })
	reader.want("name:1", "C")
	writer.set("name:1", "D")
	reader.want("name:1", "D")
}

func TestOnlyStrongNeedsTheDatabaseToServe(t *testing.T) {
	w := newWorld(t)
	link := w.throughLink()
	strong, fresh := w.node(setup{record: true, level: schema.Strong}), w.node(setup{record: true})
	strong.wantCached("name:1", "A")
	fresh.wantCached("name:1", "A")
	link.Cut()
	testserver.Eventually(t, "strong stops serving", func() bool {
		_, err := strong.get("name:1")
		return errors.Is(err, fault.ErrTryAgain)
	})
	fresh.want("name:1", "A")
	link.Restore()
	testserver.Eventually(t, "strong serves again", func() bool {
		_, ok := strong.Peek(strong.key("name:1"), clock.System.Now())
		return ok
	})
}

func TestACommitThatStallsAcrossAFailoverLeavesNothingStale(t *testing.T) {
	w := newWorld(t)
	sentinels := testserver.StartSentinels(t)
	c := setup{record: true, redis: sentinels.URL}
	writer, reader := w.node(c), w.node(c)
	writer.set("name:1", "B")
	fence, err := writer.cache.Raise(cache.FenceOptions{Names: []string{writer.entryName("name:1")}})
	if err != nil {
		t.Fatal(err)
	}
	sentinels.Depose()
	testserver.Eventually(t, "the proxies leave the old master", func() bool { return reader.Stats().Redis != shared.Up })
	reader.wantCached("name:1", "B")
	if fence.Check() == nil {
		t.Error("the write may still commit")
	}
	w.exec("UPDATE users SET name = 'C' WHERE id = 1") // as if it had been past its check
	if err := fence.Lift(); err != nil {
		t.Fatal(err)
	}
	reader.want("name:1", "C")
}

func TestTheRecordGivesWayToARedisThatIsSetUpAnew(t *testing.T) {
	w := newWorld(t)
	sentinels := testserver.StartSentinels(t)
	w.node(setup{record: true}).Close()
	n := w.node(setup{record: true, redis: sentinels.URL})
	n.want("name:1", "A")
	testserver.Eventually(t, "it writes", func() bool { return n.try(n.setting("name:1", "B")) == nil })
	n.wantCached("name:1", "B")
}

func TestAClusterSpreadsRowsAndKeepsThemFresh(t *testing.T) {
	w := newWorld(t, "INSERT INTO users (id, name) SELECT i, 'old' FROM generate_series(3, 200) i")
	cluster := testserver.StartCluster(t, 0)
	c := setup{record: true, redis: cluster.URL, policy: "write: refresh"}
	a, b := w.node(c), w.node(c)
	var keys []schema.Key
	var writes []*write.Request
	for id := 3; id <= 200; id++ {
		keys, writes = append(keys, a.key(fmt.Sprint("name:", id))), append(writes, b.setting(fmt.Sprint("name:", id), "new"))
	}
	wantAll := func(want string) {
		t.Helper()
		for _, r := range a.Read(keys) {
			if got := r.Row.At(1).Text; got != want || r.Err != nil {
				t.Fatalf("read %q, %v; want %q", got, r.Err, want)
			}
		}
	}
	wantAll("old")
	owners := map[*testserver.Redis]int{}
	for _, slot := range cluster.UsedSlots() {
		owners[cluster.Owner(slot)]++
	}
	if len(owners) != 3 || slices.ContainsFunc(cluster.Masters(), func(m *testserver.Redis) bool { return owners[m] != 4 }) {
		t.Error("shards by master:", owners)
	}

	b.must(writes...)
	before := a.Stats().Queries
	if wantAll("new"); a.Stats().Queries != before {
		t.Error("the rows were not refreshed")
	}
	w.exec("UPDATE users SET name = 'plain'")
	if report, err := b.Audit(t.Context(), audit.Options{Rate: 10_000, Found: func(audit.Finding) {}, Progress: func(float64) error { return nil }}); err != nil || report.Wrong != len(keys) {
		t.Errorf("the audit gave %+v, %v", report, err)
	}
	if err := b.EvictTable("users"); err != nil {
		t.Fatal(err)
	}
	wantAll("plain")
}

func TestAClusterMovesAQueuedTableForAllProxies(t *testing.T) {
	w := newQueueWorld(t)
	c := setup{record: true, redis: testserver.StartCluster(t, 0).URL}
	through := w.node(c)
	through.wantCached("name:1", "A")
	c.mappings = strings.Replace(shopMappings, "LEVEL", "fresh, write: behind", 1)
	behind := w.node(c)
	behind.set("name:1", "B")
	behind.want("name:1", "B")
	if err := behind.Sync(); err != nil {
		t.Fatal(err)
	}
	through.wantCached("name:1", "B")
	behind.set("name:1", "C")
	through.want("name:1", "C")
}

func TestAFullRedisIsStillFlushed(t *testing.T) {
	w := newQueueWorld(t)
	n := w.node(setup{record: true, mappings: items.mappings})
	n.set("name:1", "B")
	if err := n.Sync(); err != nil {
		t.Fatal(err)
	}
	resume := w.hold("SELECT FROM throughline_applied FOR UPDATE")
	n.set("name:1", "C")
	w.do("CONFIG", "SET", "maxmemory", 1)
	resume()
	testserver.Eventually(t, "the queue is flushed", func() bool { return n.Sync() == nil })
	w.want("SELECT name FROM items", "C")
}

func TestAWriteIsNotAcknowledgedUnlessTheCacheWentOff(t *testing.T) {
	w := newWorld(t)
	writer := w.node(setup{record: true})
	finish := writer.db.beforeCommit.hold(func() {
		if err := writer.try(writer.setting("name:1", "B")); !errors.Is(err, fault.ErrUnknown) {
			t.Error("the write gave", err)
		}
	})
	writer.link.Cut()
	w.exec("CREATE RULE frozen AS ON UPDATE TO throughline_epoch DO INSTEAD SELECT 1 / (random() * 0)::int")
	finish()
}
