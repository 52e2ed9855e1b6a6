package history

import (
	"flag"
	"slices"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9/logging"

	"github.com/throughline/throughline/integration/harness"
)

// The defaults make the short run. scripts/soak raises them.
var (
	seed      = flag.Uint64("seed", 1, "decides the faults and the commands")
	minOps    = flag.Int("operations", 10_000, "run until this many operations are answered")
	minFaults = flag.Int("faults", 6, "run until this many faults have struck")
	only      = flag.String("only", "", "inject only these faults, such as kill,redis-flush")
)

func TestMain(m *testing.M) {
	logging.Disable() // go-redis reports every failed dial
	harness.Main(m)
}

func TestHistory(t *testing.T) {
	for _, c := range []struct {
		name string
		setup
	}{
		{"all-faults", setup{database: postgres, topology: oneRedis, policy: "consistency: strong", faults: allFaults}},
		{"all-faults-mysql", setup{database: mysql, topology: oneRedis, policy: "consistency: strong", faults: allFaults}},
		{"all-faults-refresh", setup{database: postgres, topology: oneRedis, policy: "consistency: strong, write: refresh", faults: allFaults}},
		{"crashes-strong", setup{database: postgres, topology: oneRedis, policy: "consistency: strong", faults: crashes}},
		{"crashes-fresh", setup{database: postgres, topology: oneRedis, policy: "consistency: fresh", faults: crashes}},
	} {
		t.Run(c.name, func(t *testing.T) {
			c.seed, c.minOps, c.minFaults = *seed, *minOps, *minFaults
			if *only != "" {
				c.faults = choose(t, c.faults, *only)
			}
			c.check(t)
		})
	}
}

func choose(t *testing.T, faults []fault, list string) (chosen []fault) {
	var names []string
	for _, f := range faults {
		names = append(names, f.name)
	}
	for _, name := range slices.Compact(slices.Sorted(strings.SplitSeq(list, ","))) {
		i := slices.Index(names, name)
		if i < 0 {
			t.Fatalf("-only: %q is not one of %v", name, names)
		}
		chosen = append(chosen, faults[i])
	}
	return chosen
}
