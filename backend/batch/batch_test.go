package batch

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// A bench runs a queue whose batches take a second each, on a fake clock.
type bench struct {
	Queue[string]
	mu      sync.Mutex
	batches [][]string
	callers sync.WaitGroup
}

func newBench(lanes int) *bench {
	b := new(bench)
	b.Queue = Queue[string]{MaxSize: 3, Patience: time.Millisecond, Lanes: lanes, Run: func(_ context.Context, items []string) {
		b.mu.Lock()
		b.batches = append(b.batches, items)
		b.mu.Unlock()
		time.Sleep(time.Second)
	}}
	return b
}

// ask returns once the request is running or queued.
func (b *bench) ask(item string, terms Terms) {
	b.callers.Go(func() { _ = b.Do(item, terms) })
	synctest.Wait()
}

func TestBatching(t *testing.T) {
	one := Terms{Size: 1}
	on := func(names ...string) Terms { return Terms{Size: 1, Names: names} }
	for name, c := range map[string]struct {
		lanes int
		terms []Terms // of the requests a, b, c…
		want  [][]string
	}{
		"a lone request goes first and the rest together": {1, []Terms{one, one, one}, [][]string{{"a"}, {"b", "c"}}},
		"batches are bounded":                             {1, []Terms{one, {Size: 2}, {Size: 2}, {Size: 9}, one}, [][]string{{"a"}, {"b"}, {"c"}, {"d"}, {"e"}}},
		"company is bounded":                              {1, []Terms{one, {Company: 2}, one, one, {Company: 1}}, [][]string{{"a"}, {"b", "c"}, {"d"}, {"e"}}},
		"a slow batch holds up only its names":            {4, []Terms{on("x"), on("x"), on("y"), on("x")}, [][]string{{"a"}, {"c"}, {"b", "d"}}},
		"a waiting request is not overtaken on its names": {4, []Terms{on("x"), on("x", "y"), on("y")}, [][]string{{"a"}, {"b", "c"}}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b := newBench(c.lanes)
				for i, terms := range c.terms {
					b.ask(string(rune('a'+i)), terms)
				}
				b.callers.Wait()
				if !slices.EqualFunc(b.batches, c.want, slices.Equal) {
					t.Errorf("batches = %v, want %v", b.batches, c.want)
				}
			})
		})
	}
}

func TestExpiredRequestIsNotRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBench(1)
		b.ask("a", Terms{})
		err := b.Do("b", Terms{Deadline: time.Now().Add(time.Millisecond)})
		b.callers.Wait()
		if !errors.Is(err, ErrTimeout) || len(b.batches) != 1 {
			t.Errorf("err = %v, batches = %v", err, b.batches)
		}
	})
}
