package sim

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/throughline/throughline/integration/history"
	"github.com/throughline/throughline/internal/sim/sched"
)

// A Report is how one seed went.
type Report struct {
	Scenario, Plan string
	Tally
	Trace sched.Trace
	Err   error // nil if the promise held
}

// A Tally counts what has happened in some runs.
type Tally struct {
	Seeds        int
	Linearizable int // seeds that were held to that
	Simulated    time.Duration

	Operations                   int // that were answered
	Acknowledged, Unknown        int // writes
	LocalHits, RedisHits, Misses int
	Faults                       map[string]int // by kind
}

func (t *Tally) count(op history.Op) {
	if op.Outcome == history.OK {
		t.Operations++
	}
	if op.Kind.Writes() && op.Outcome == history.OK {
		t.Acknowledged++
	} else if op.Kind.Writes() && op.Outcome == history.Unknown {
		t.Unknown++
	}
}

// Add adds another Tally to t.
func (t *Tally) Add(other Tally) {
	t.Seeds += other.Seeds
	t.Linearizable += other.Linearizable
	t.Simulated += other.Simulated
	t.Operations += other.Operations
	t.Acknowledged += other.Acknowledged
	t.Unknown += other.Unknown
	t.LocalHits += other.LocalHits
	t.RedisHits += other.RedisHits
	t.Misses += other.Misses
	if t.Faults == nil {
		t.Faults = map[string]int{}
	}
	for kind, n := range other.Faults {
		t.Faults[kind] += n
	}
}

func (t Tally) String() string {
	var kinds []string
	faults := 0
	for _, kind := range slices.Sorted(maps.Keys(t.Faults)) {
		kinds = append(kinds, fmt.Sprint(kind, " ", t.Faults[kind]))
		faults += t.Faults[kind]
	}
	return fmt.Sprintf(`%d seeds, %d of them held to linearizability, %v simulated
%d operations; %d acknowledged writes, %d of unknown outcome
%d local hits, %d hits in Redis, %d misses
%d faults: %s`,
		t.Seeds, t.Linearizable, t.Simulated.Round(time.Second), t.Operations, t.Acknowledged, t.Unknown,
		t.LocalHits, t.RedisHits, t.Misses, faults, strings.Join(kinds, ", "))
}
