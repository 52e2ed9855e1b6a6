package database

import (
	"cmp"
	"slices"
)

// A Position is a set of places in the logs of one or more origins: a timeline
// for Postgres, and a server for MySQL.
type Position map[string][]span

// Those of an origin are sorted, and neither overlap nor touch.
type span struct{ first, last uint64 }

// Add adds the places from first to last.
func (p Position) Add(origin string, first, last uint64) {
	spans := slices.Concat(p[origin], []span{{first, last}})
	slices.SortFunc(spans, func(a, b span) int { return cmp.Compare(a.first, b.first) })
	merged := spans[:1]
	for _, s := range spans[1:] {
		if end := &merged[len(merged)-1].last; s.first <= *end || s.first-1 == *end {
			*end = max(*end, s.last)
		} else {
			merged = append(merged, s)
		}
	}
	p[origin] = merged
}

// Covers reports whether p has all of other.
func (p Position) Covers(other Position) bool {
	for origin, spans := range other {
		for _, want := range spans {
			if !slices.ContainsFunc(p[origin], func(s span) bool { return s.first <= want.first && want.last <= s.last }) {
				return false
			}
		}
	}
	return true
}

// Within returns the part of p whose origins are in other too.
func (p Position) Within(other Position) Position {
	part := Position{}
	for origin, spans := range p {
		if other[origin] != nil {
			part[origin] = slices.Clone(spans)
		}
	}
	return part
}
