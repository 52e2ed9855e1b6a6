// Package sched owns the simulator's time and the order of its goroutines. One
// goroutine runs at a time, until it waits, and a seed picks the next. Time
// passes only while all of them wait.
//
// It runs in a testing/synctest bubble, which keeps time.Now and the deadlines
// of contexts in step with it.
package sched

import (
	"container/heap"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"
)

// A World is the time and the chance that all processes and servers of a run share.
type World struct {
	*rand.Rand

	began    time.Time
	now      time.Duration
	agenda   agenda
	planned  uint64 // events so far
	runnable []*task
	spare    []*task // whose function has returned
	alive    int
	trace    Trace
	watchdog *watchdog
}

// A Trace sums up which goroutine ran when.
type Trace struct{ Steps, Hash uint64 }

// Run runs main as the first goroutine of a process with a true clock, and returns
// once all goroutines have. It panics, naming the seed, if one of them panics,
// blocks without its Clock or never ends.
func Run(t *testing.T, seed uint64, main func(*Process)) (trace Trace) {
	dog := watch(seed)
	defer dog.stop()
	synctest.Test(t, func(*testing.T) {
		w := &World{Rand: rand.New(rand.NewPCG(seed, 0)), began: time.Now(), watchdog: dog}
		// The bubble's time gets there only if the scheduler is blocked with everything else.
		defer time.AfterFunc(2*maxTime, func() { dog.fail(blockedOutside) }).Stop()
		first := w.NewProcess(1)
		first.Go(func() { main(first) })
		w.run()
		trace = w.trace
	})
	return trace
}

// Now is the true time since the run began.
func (w *World) Now() time.Duration { return w.now }

// After calls f, which must not wait, when d has passed. Calls that are due
// together come in the order of asking.
func (w *World) After(d time.Duration, f func()) *Event {
	w.planned++
	e := &Event{agenda: &w.agenda, due: w.now + max(d, 0), number: w.planned, happen: f}
	heap.Push(&w.agenda, e)
	return e
}

// OneIn is true once in about n calls, and never for 0.
func (w *World) OneIn(n int) bool { return n > 0 && w.IntN(n) == 0 }

// Between returns a duration from least to most.
func (w *World) Between(least, most time.Duration) time.Duration {
	return least + time.Duration(w.Int64N(int64(most-least)+1))
}

// Pick returns one of the choices.
func Pick[T any](w *World, choices ...T) T { return choices[w.IntN(len(choices))] }

func (w *World) run() {
	for w.alive > 0 {
		switch {
		case len(w.runnable) > 0:
			w.step(w.takeRunnable())
		case len(w.agenda) == 0:
			w.watchdog.fail("all goroutines wait, and nothing will wake them")
		default:
			e := heap.Pop(&w.agenda).(*Event)
			w.now = e.due
			e.happen()
		}
		if w.now > maxTime || w.trace.Steps > maxSteps {
			w.watchdog.fail("the run does not end")
		}
	}
	for _, t := range w.spare {
		t.stop()
	}
}

func (w *World) takeRunnable() *task {
	i, last := w.IntN(len(w.runnable)), len(w.runnable)-1
	t := w.runnable[i]
	w.runnable[i] = w.runnable[last]
	w.runnable = w.runnable[:last]
	return t
}

func (w *World) step(t *task) {
	p := t.process
	if p.pausedUntil > w.now {
		w.After(p.pausedUntil-w.now, t.makeRunnable)
		return
	}
	if lag := w.now - time.Since(w.began); lag > 0 {
		time.Sleep(lag)
		synctest.Wait() // for the contexts that end at this very moment
	}
	const prime = 1099511628211 // as in FNV
	w.trace.Steps++
	w.trace.Hash = ((w.trace.Hash^uint64(w.now))*prime ^ t.number) * prime
	w.watchdog.steps.Store(w.trace.Steps)

	p.current = t
	t.resume()
	p.current = nil
	if time.Since(w.began) != w.now {
		w.watchdog.fail(blockedOutside)
	}
	p.poll()
}
