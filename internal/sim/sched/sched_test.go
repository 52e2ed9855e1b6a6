package sched

import (
	"context"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/throughline/throughline/backend/clock"
)

func TestTheSeedDecidesTheOrder(t *testing.T) {
	order := func(seed uint64) (letters string) {
		Run(t, seed, func(p *Process) {
			for _, letter := range "abcdefgh" {
				p.Go(func() { letters += string(letter) })
			}
		})
		return letters
	}
	if first, again, other := order(1), order(1), order(2); first != again || first == other || len(first) != 8 {
		t.Errorf("seed 1 gave %s and %s, and seed 2 %s", first, again, other)
	}
}

func TestWaitEndsWithWhatComesFirst(t *testing.T) {
	const never = time.Minute
	for _, c := range []struct {
		name                           string
		raise, cancel, deadline, limit time.Duration
		received, contextEnded         bool
	}{
		{"signal", time.Second, never, never, never, true, false},
		{"cancel", never, time.Second, never, never, false, true},
		{"deadline", never, never, time.Second, clock.Forever, false, true},
		{"limit", never, never, never, time.Second, false, false},
	} {
		Run(t, 1, func(p *Process) {
			began, signal := time.Now(), clock.NewSignal()
			ctx, cancel := context.WithTimeout(context.Background(), c.deadline)
			defer cancel()
			p.AfterFunc(c.raise, signal.Raise)
			p.AfterFunc(c.cancel, cancel)
			received := p.Wait(ctx, signal, c.limit)
			took := time.Since(began).Round(time.Microsecond)
			if received != c.received || (ctx.Err() != nil) != c.contextEnded || took != time.Second {
				t.Errorf("%s: Wait gave %v after %v, and the context %v", c.name, received, took, ctx.Err())
			}
		})
	}
}

func TestAClockDriftsAndRunsOnDuringAPause(t *testing.T) {
	Run(t, 1, func(first *Process) {
		w := first.World
		fast := w.NewProcess(1.25)
		want := func(own, truly time.Duration) {
			began := fast.Now()
			fast.Clock().Pause(5 * time.Second)
			if passed := fast.Now() - began; passed.Round(time.Millisecond) != own || w.Now().Round(time.Millisecond) != truly {
				t.Errorf("%v have passed for it at %v; want %v at %v", passed, w.Now(), own, truly)
			}
		}
		fast.Go(func() {
			want(5*time.Second, 4*time.Second)
			fast.Pause(8 * time.Second)
			want(10*time.Second, 12*time.Second)
		})
	})
}

func TestARunThatCannotGoOnIsReported(t *testing.T) {
	const variable = "SCHED_TEST_MISTAKE"
	mistakes := map[string]struct {
		commit func(*Process)
		report string
	}{
		"sleep":    {func(*Process) { time.Sleep(time.Second) }, blockedOutside},
		"channel":  {func(*Process) { <-make(chan struct{}) }, blockedOutside},
		"deadlock": {func(p *Process) { p.Clock().Await(clock.NewSignal()) }, "all goroutines wait"},
		"endless":  {func(p *Process) { p.Clock().Pause(2 * maxTime) }, "the run does not end"},
		"panic":    {func(*Process) { panic("oh") }, "oh"},
	}
	if name := os.Getenv(variable); name != "" {
		Run(t, 7, mistakes[name].commit)
		return
	}
	for name, m := range mistakes {
		child := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), variable+"="+name)
		if output, err := child.CombinedOutput(); err == nil || !strings.Contains(string(output), "seed 7: "+m.report) {
			t.Errorf("%s: %v\n%s", name, err, output)
		}
	}
}
