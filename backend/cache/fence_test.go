package cache

import (
	"log/slog"
	"testing"

	"github.com/throughline/throughline/internal/testserver"
)

// The window in which a missing wait would show is too short to hit reliably,
// so this checks the rule itself, on the one clock that both caches share.
func TestNoLeaseFromBeforeAFenceOutlastsItsWait(t *testing.T) {
	redis := testserver.StartRedis(t)
	open := func() *Cache {
		c, err := Open(Options{Redis: redis.URL, LocalBytes: 1 << 20, Log: slog.New(slog.DiscardHandler)})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(c.Close)
		return c
	}
	writer, reader := open(), open()
	for round := range 50 {
		reader.CatchUp()
		until := reader.shared.leasedUntil()
		if round%2 == 0 {
			writer.CatchUp() // must not hide the other holder
		}
		f, err := writer.Raise([]string{"t\x00row"})
		if err != nil || !f.Wait() {
			t.Fatal("cannot fence:", err)
		}
		if left := until - now(); left > 0 {
			t.Fatalf("the write may commit with %v of another's lease left", left)
		}
		f.Abandon()

		reader.CatchUp()
		until = reader.shared.leasedUntil()
		if err := writer.Evict([]string{"t\x00row"}); err != nil || until > now() {
			t.Fatal("an eviction returned within another's lease:", err)
		}
	}
	testserver.Eventually(t, "a lone writer skips the wait", func() bool {
		writer.CatchUp()
		f, err := writer.Raise([]string{"t\x00row"})
		f.Abandon()
		return err == nil && f.clear == 0
	})
}
