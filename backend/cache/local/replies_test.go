package local

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"
)

func TestOnlyCurrentRepliesAreRecalled(t *testing.T) {
	f := newFixture(1 << 20) // rings of 2 KiB, which come round often
	random := rand.New(rand.NewPCG(1, 1))
	leased, lapsed := func(int) bool { return true }, func(int) bool { return false }
	current, recalled := map[string]string{}, 0
	for step := range 100_000 {
		name := fmt.Sprint(random.IntN(300))
		switch n := random.IntN(1000); {
		case n == 0:
			f.DropTable(&f.table)
			clear(current)
		case n < 100:
			f.Drop(name)
			delete(current, name)
		case current[name] == "":
			current[name] = fmt.Sprint(step, strings.Repeat("v", random.IntN(600)))
			f.put(name, current[name])
		}
		got, outcome := f.Recall(nil, []byte(name), 0, leased)
		if outcome != Recalled {
			if stamp, ok := f.Stamp([]byte(name), 0, f.terms(0)); ok {
				f.Remember([]byte(name), []byte(current[name]), stamp)
			}
			continue
		}
		recalled++
		if string(got) != current[name] {
			t.Fatalf("step %d: recalled %.20q, want %.20q", step, got, current[name])
		}
		if _, outcome := f.Recall(nil, []byte(name), 2*time.Hour, leased); outcome != Wanted {
			t.Fatal("an expired answer is not wanted again")
		}
		if _, outcome := f.Recall(nil, []byte(name), 0, lapsed); outcome == Recalled {
			t.Fatal("recalled an answer without a lease")
		}
	}
	if recalled < 10_000 {
		t.Errorf("only %d answers were recalled", recalled)
	}
}
