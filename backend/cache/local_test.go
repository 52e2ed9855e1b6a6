package cache

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

// unbounded returns a source of values that never grow stale, in a new cache.
func unbounded(t *testing.T, bytes int64) *Source {
	c, err := Open(Options{LocalBytes: bytes})
	if err != nil {
		t.Fatal(err)
	}
	return c.Source(SourceOptions{Table: c.Table("t", TableOptions{})})
}

func put(s *Source, name, value string) {
	l := s.cache.local
	l.install(&Entry{Name: name, Value: value, Life: time.Hour, loaded: now(), ticket: l.ticket(s.table, name)})
}

func has(s *Source, name string, at instant) bool {
	return s.cache.local.get(s, []byte(name), at, false).usable
}

func TestLocalTierIsBoundedInBytes(t *testing.T) {
	const budget = 1 << 20
	s := unbounded(t, budget)
	l := s.cache.local
	for i := range 10_000 {
		put(s, fmt.Sprint(i), strings.Repeat("v", i%2000))
		put(s, "hot", strings.Repeat("v", i%100))
	}
	put(s, "huge", strings.Repeat("v", budget))
	if _, bytes := l.stats(); bytes > budget || bytes < budget*8/10 {
		t.Errorf("holds %d bytes of %d", bytes, budget)
	}
	if !has(s, "hot", now()) || has(s, "0", now()) || has(s, "huge", now()) {
		t.Error("should keep the hot item, and neither the oldest nor the oversized one")
	}
	l.drop("hot")
	for i := range 10_000 {
		l.drop(fmt.Sprint(i))
	}
	if _, bytes := l.stats(); bytes != 0 {
		t.Errorf("%d bytes are left in an empty tier", bytes)
	}
}

func TestLocalCopyExpiresWithTheStoredOne(t *testing.T) {
	s := unbounded(t, 1<<20)
	s.cache.local.install(&Entry{Name: "row", Life: time.Hour, loaded: now() - 50*time.Minute})
	if !has(s, "row", now()+5*time.Minute) || has(s, "row", now()+15*time.Minute) {
		t.Error("a copy with 10 minutes left should last that long")
	}
}
