package cache

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

func put(l *local, t *Table, name, value string) {
	_, _, tk := l.get(t, []byte(name), now(), false)
	l.install(&Entry{Name: name, Value: value, Life: time.Hour, loaded: time.Now(), ticket: tk})
}

func has(l *local, t *Table, name string, at instant) bool {
	_, ok, _ := l.get(t, []byte(name), at, false)
	return ok
}

func TestLocalTierIsBoundedInBytes(t *testing.T) {
	const budget = 1 << 20
	l, table := newLocal(budget), new(Table)
	for i := range 10_000 {
		put(l, table, fmt.Sprint(i), strings.Repeat("v", i%2000))
		put(l, table, "hot", strings.Repeat("v", i%100))
	}
	put(l, table, "huge", strings.Repeat("v", budget))
	if _, bytes := l.stats(); bytes > budget || bytes < budget*8/10 {
		t.Errorf("holds %d bytes of %d", bytes, budget)
	}
	if !has(l, table, "hot", now()) || has(l, table, "0", now()) || has(l, table, "huge", now()) {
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
	l, table := newLocal(1<<20), new(Table)
	l.install(&Entry{Name: "row", Life: time.Hour, loaded: time.Now().Add(-50 * time.Minute)})
	if !has(l, table, "row", now()+5*time.Minute) || has(l, table, "row", now()+15*time.Minute) {
		t.Error("a copy with 10 minutes left should last that long")
	}
}
