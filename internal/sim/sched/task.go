package sched

import (
	"fmt"
	"iter"
	"runtime/debug"
	"slices"
)

// A task is a goroutine. It is a coroutine underneath, which is cheap to switch to,
// and runs one function after another, which spares it growing a new stack.
type task struct {
	process *Process
	number  uint64
	run     func()
	wait

	resume func() (struct{}, bool)
	yield  func(struct{}) bool
	stop   func()
}

type wait struct {
	signal, ended <-chan struct{}
	timeout       *Event
	received      bool
}

func (w *World) newTask(p *Process, run func()) *task {
	if len(w.spare) == 0 {
		t := new(task)
		t.resume, t.stop = iter.Pull(func(yield func(struct{}) bool) {
			t.yield = yield
			w.serve(t)
		})
		w.spare = append(w.spare, t)
	}
	last := len(w.spare) - 1
	t := w.spare[last]
	w.spare = w.spare[:last]
	w.alive++
	w.planned++
	t.process, t.number, t.run = p, w.planned, run
	return t
}

func (w *World) serve(t *task) {
	defer func() {
		if cause := recover(); cause != nil { // it would go on in the scheduler, without this stack
			panic(fmt.Sprintf("seed %d: %v\n%s", w.watchdog.seed, cause, debug.Stack()))
		}
	}()
	for wanted := true; wanted; wanted = t.yield(struct{}{}) {
		t.run()
		w.alive--
		w.spare = append(w.spare, t)
	}
}

func (t *task) suspend() { t.yield(struct{}{}) }

func (t *task) wake() {
	if w := t.process.World; w.OneIn(t.process.StallOneIn) {
		w.After(w.Between(0, maxStall), t.makeRunnable)
	} else {
		t.makeRunnable()
	}
}

func (t *task) makeRunnable() {
	w := t.process.World
	w.runnable = append(w.runnable, t)
}

func (t *task) timeOut() {
	p := t.process
	i := slices.Index(p.waiting, t)
	p.waiting = slices.Delete(p.waiting, i, i+1)
	t.wake()
}
