package backend

import (
	"testing"

	"github.com/throughline/throughline/backend/rows"
	"github.com/throughline/throughline/backend/write"
	"github.com/throughline/throughline/schema"
)

func (n *node) unchanged(watches []*rows.Watch) (unchanged bool) {
	defer watches[0].Stop()
	n.must(&write.Request{Keys: []schema.Key{watches[0].Key}, Apply: func(tx *write.Tx) (err error) {
		unchanged, err = tx.Unchanged(watches)
		return err
	}})
	return unchanged
}

func TestWatch(t *testing.T) {
	w := newWorld(t)
	a, b := w.node(setup{}), w.node(setup{})
	for _, c := range []struct {
		key, what string
		happen    func()
		unchanged bool
	}{
		{"name:1", "a write of another row", func() { b.set("name:2", "B") }, true},
		{"nick:nobody", "nothing", func() {}, true},
		{"name:1", "a write of the same value", func() { b.set("name:1", "A") }, false},
		{"nick:ANN", "a write through another key", func() { a.set("name:1", "A") }, false},
		{"email:new", "an insert", func() { b.set("email:new", "C") }, false},
		{"name:1", "plain SQL", func() { w.exec("UPDATE users SET name = 'SQL'") }, false},
		{"name:1", "nothing since", func() {}, true},
	} {
		watches := a.Watch([]schema.Key{a.key(c.key)})
		c.happen()
		if got := a.unchanged(watches); got != c.unchanged {
			t.Errorf("%s after %s: unchanged = %t", c.key, c.what, got)
		}
	}
}

func TestTrackedKeyIsReportedOnceOutdated(t *testing.T) {
	w := newWorld(t)
	a, b := w.node(setup{}), w.node(setup{})
	keys := []schema.Key{a.key("order:1"), a.key("email:a@example.com"), a.key("name:2")}
	outdated := make(chan int, len(keys))
	a.Track(keys, func(i int) { outdated <- i })
	for want, happen := range []func(){
		func() { _ = b.EvictTable("orders") },
		func() { b.set("name:1", "B") },
		a.link.Cut,
	} {
		happen()
		if got := <-outdated; got != want {
			t.Errorf("key %d was reported, want %d", got, want)
		}
	}
}
