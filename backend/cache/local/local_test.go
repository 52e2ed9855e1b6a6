package local

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/throughline/throughline/backend/clock"
)

// A fixture is a Tier with one table, whose copies never grow stale.
type fixture struct {
	*Tier
	table Table
}

func newFixture(bytes int64) *fixture { return &fixture{Tier: New(bytes, clock.System)} }

func (f *fixture) put(name, value string) {
	f.Install(f.Ticket(&f.table, name), name, value, 0, time.Hour)
}

func (f *fixture) terms(at clock.Instant) *Terms {
	return &Terms{Table: &f.table, At: at, Bound: clock.Forever}
}

func (f *fixture) has(name string, at clock.Instant) bool {
	return f.Get([]byte(name), f.terms(at)).Usable
}

func TestLocalTierIsBoundedInBytes(t *testing.T) {
	const budget = 1 << 20
	f := newFixture(budget)
	for i := range 10_000 {
		f.put(fmt.Sprint(i), strings.Repeat("v", i%2000))
		f.put("hot", strings.Repeat("v", i%100))
	}
	f.put("huge", strings.Repeat("v", budget))
	if _, bytes := f.Stats(); bytes > budget || bytes < budget*8/10 {
		t.Errorf("holds %d bytes of %d", bytes, budget)
	}
	if !f.has("hot", 0) || f.has("0", 0) || f.has("huge", 0) {
		t.Error("should keep the hot item, and neither the oldest nor the oversized one")
	}
	f.Drop("hot")
	for i := range 10_000 {
		f.Drop(fmt.Sprint(i))
	}
	if _, bytes := f.Stats(); bytes != 0 {
		t.Errorf("%d bytes are left in an empty tier", bytes)
	}
}

func TestLocalCopyExpiresWithTheStoredOne(t *testing.T) {
	f := newFixture(1 << 20)
	f.Install(Ticket{}, "row", "", -50*time.Minute, time.Hour)
	if !f.has("row", 5*time.Minute) || f.has("row", 15*time.Minute) {
		t.Error("a copy with 10 minutes left should last that long")
	}
}
