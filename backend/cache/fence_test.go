package cache

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/throughline/throughline/backend/batch"
	"github.com/throughline/throughline/backend/cache/shared"
	"github.com/throughline/throughline/internal/testserver"
)

// The window in which a missing wait would show is too short to hit reliably on real
// servers, so this checks the rule itself, on the one clock that the caches share.
func TestNoCopyIsServedOnceAFenceIsRaised(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	toFar := testserver.NewLink(t, server.Addr)
	writer, near, far := open(t, server.URL), open(t, server.URL), open(t, "redis://"+toFar.Addr)

	for round := range 90 {
		testserver.Eventually(t, "both serve a copy", func() bool {
			return !slices.ContainsFunc([]node{near, far}, func(n node) bool {
				n.read(name)
				n.CatchUp()
				return !n.serves()
			})
		})
		toFar.Hang() // it gets no notice and sends no receipt, but the other one does
		var err error
		if round%3 == 0 {
			err = writer.Invalidate([]string{name}, Everywhere)
		} else {
			var f *Fence
			f, err = writer.Raise(FenceOptions{Names: []string{name}})
			if far.serves() || near.serves() {
				t.Fatal("the write may commit while a copy is served")
			}
			f.Abandon()
		}
		if err != nil || far.serves() || near.serves() {
			t.Fatal("a copy is still served; error:", err)
		}
		toFar.Restore()
	}
}

func TestAFenceIsNoDamage(t *testing.T) {
	t.Parallel()
	n := open(t, testserver.StartRedis(t).URL)
	names := []string{shared.Prefix("t") + "row"}
	for writers := 1; writers <= 3; writers++ {
		if _, err := n.Raise(FenceOptions{Names: names}); err != nil {
			t.Fatal(err)
		}
		if got, err := n.redis.Inspect(names); err != nil || got[0].Condition != shared.Idle {
			t.Errorf("with %d writers: %v, %v", writers, got, err)
		}
	}
}

func TestAPanicInALoadFailsOnlyItsReaders(t *testing.T) {
	n := open(t, "")
	load := n.source.load
	n.source.load = func(context.Context, []*Entry) error { panic("on purpose") }
	if e := n.read("t\x00a"); !errors.Is(e.Err, batch.ErrPanic) {
		t.Error("the read got", e.Err)
	}
	n.source.load = load
	if e := n.read("t\x00a"); e.Err != nil {
		t.Error("the next read got", e.Err)
	}
}
