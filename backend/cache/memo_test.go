package cache

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"
)

func TestMemoRecallsOnlyCurrentAnswers(t *testing.T) {
	source := unbounded(t, 1<<20) // rings of 2 KiB, which come round often
	c, random := source.cache, rand.New(rand.NewPCG(1, 1))
	current, recalled := map[string]string{}, 0
	for step := range 100_000 {
		name := fmt.Sprint(Prefix("t"), random.IntN(300))
		switch n := random.IntN(1000); {
		case n == 0:
			c.drop([]string{"t"})
			clear(current)
		case n < 100:
			c.drop([]string{name})
			delete(current, name)
		case current[name] == "":
			current[name] = fmt.Sprint(step, strings.Repeat("v", random.IntN(600)))
			put(source, name, current[name])
		}
		if got, ok := c.Recall(nil, []byte(name), Now()); ok {
			if recalled++; string(got) != current[name] {
				t.Fatalf("step %d: recalled %.20q, want %.20q", step, got, current[name])
			}
			if _, ok := c.Recall(nil, []byte(name), Now()+Moment(2*time.Hour)); ok {
				t.Fatal("recalled an expired answer")
			}
		} else if stamp, ok := source.Stamp([]byte(name), Now()); ok {
			c.Remember([]byte(name), []byte(current[name]), stamp)
		}
	}
	if recalled < 10_000 {
		t.Errorf("only %d answers were recalled", recalled)
	}
}
