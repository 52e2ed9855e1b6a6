package cache

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/throughline/throughline/internal/testserver"
)

// The window in which a missing wait would show is too short to hit reliably,
// so this checks the rule itself, on the one clock that the caches share.
func TestNoCopyIsServedOnceAFenceIsRaised(t *testing.T) {
	redis := testserver.StartRedis(t)
	link := testserver.NewLink(t, redis.Addr)
	const name = "t\x00row"
	open := func(addr string) (c *Cache, read func(), serves func() bool) {
		c, err := Open(Options{Redis: "redis://" + addr, LocalBytes: 1 << 20, Log: slog.New(slog.DiscardHandler)})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(c.Close)
		table := c.Table("t", TableOptions{})
		source := c.Source(SourceOptions{Table: table, Load: func(_ context.Context, entries []*Entry) error {
			entries[0].Life = time.Hour
			return nil
		}})
		read = func() {
			c.Read([]*Entry{{Source: source, Name: name}}, time.Now().Add(time.Minute))
			c.CatchUp()
		}
		return c, read, func() bool {
			at, until := now(), c.shared.leasedUntil(table, 0)
			return has(source, name, at) && at < until
		}
	}
	writer, _, _ := open(redis.Addr)
	_, readNear, nearServes := open(redis.Addr)
	_, readFar, farServes := open(link.Addr)

	for round := range 90 {
		readNear()
		readFar()
		link.Hang() // it gets no notice and sends no receipt, but the other one does
		var err error
		if round%3 == 0 {
			err = writer.Evict([]string{name})
		} else {
			var f *Fence
			f, err = writer.Raise([]string{name}, false)
			if farServes() || nearServes() {
				t.Fatal("the write may commit while a copy is served")
			}
			f.Abandon()
		}
		if err != nil || farServes() || nearServes() {
			t.Fatal("a copy is still served; error:", err)
		}
		link.Restore()
	}
}

func TestLoneWriterFindsNoHolder(t *testing.T) {
	c, err := Open(Options{Redis: testserver.StartRedis(t).URL, Log: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	r := c.shared.(*tier).remotes[0]
	holders := func() []string {
		c.CatchUp()
		reply, err := fenceScript.Run(t.Context(), r.current.Load().client, []string{r.epochKey(), r.registryKey(), r.key("row")},
			newToken(), 1, newToken(), "unheard", "", r.id, false, 0).StringSlice()
		if err != nil {
			t.Fatal(err)
		}
		return reply[1:]
	}
	testserver.Eventually(t, "the new registry is trusted", func() bool { return len(holders()) == 0 })
}

func TestAFenceIsNoDamage(t *testing.T) {
	c, err := Open(Options{Redis: testserver.StartRedis(t).URL, Log: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	names := []string{Prefix("t") + "row"}
	for writers := 1; writers <= 3; writers++ {
		if _, err := c.Raise(names, false); err != nil {
			t.Fatal(err)
		}
		if got, err := c.Inspect(names); err != nil || got[0].Condition != Idle {
			t.Errorf("with %d writers: %v, %v", writers, got, err)
		}
	}
}
