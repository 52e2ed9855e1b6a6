package database

import (
	"testing"

	"pgregory.net/rapid"
)

func TestPositionsAreSets(t *testing.T) {
	type place struct {
		origin string
		at     uint64
	}
	draw := func(t *rapid.T, most int) (Position, map[place]bool) {
		p, model := Position{}, map[place]bool{}
		for range rapid.IntRange(0, most).Draw(t, "spans") {
			origin := rapid.SampledFrom([]string{"a", "b"}).Draw(t, "origin")
			first := rapid.Uint64Range(0, 12).Draw(t, "first")
			last := first + rapid.Uint64Range(0, 4).Draw(t, "more")
			for p.Add(origin, first, last); first <= last; first++ {
				model[place{origin, first}] = true
			}
		}
		return p, model
	}
	rapid.Check(t, func(t *rapid.T) {
		a, has := draw(t, 12)
		b, needs := draw(t, 2)
		want := true
		for p := range needs {
			want = want && has[p]
		}
		if a.Covers(b) != want {
			t.Fatalf("%v covers %v: want %v", a, b, want)
		}
	})
}
