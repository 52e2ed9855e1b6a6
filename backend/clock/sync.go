package clock

import (
	"context"
	"fmt"
	"runtime/debug"
	"sync"
	"sync/atomic"
)

// A Signal wakes one waiter. Several raisings before that count as one.
type Signal chan struct{}

// NewSignal returns a Signal that is not raised.
func NewSignal() Signal { return make(Signal, 1) }

// Raise never blocks.
func (s Signal) Raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// A Group is a sync.WaitGroup on a Clock.
type Group struct {
	Clock Clock

	mu      sync.Mutex
	running int
	idle    chan struct{} // closed when running falls to 0
}

// Go runs f on a new goroutine.
func (g *Group) Go(f func()) {
	g.mu.Lock()
	if g.running == 0 {
		g.idle = make(chan struct{})
	}
	g.running++
	g.mu.Unlock()
	g.Clock.Go(func() {
		defer g.done()
		f()
	})
}

func (g *Group) done() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.running--
	if g.running == 0 {
		close(g.idle)
	}
}

// Wait returns once none of the goroutines runs.
func (g *Group) Wait() {
	g.mu.Lock()
	idle := g.idle
	g.mu.Unlock()
	if idle != nil {
		g.Clock.Await(idle)
	}
}

// A Semaphore admits a limited number of goroutines, which may wait while they hold it.
type Semaphore struct {
	clock Clock
	free  chan struct{}
}

// Semaphore returns one with this many places.
func (c Clock) Semaphore(places int) Semaphore {
	s := Semaphore{c, make(chan struct{}, places)}
	for range places {
		s.Release()
	}
	return s
}

// Acquire takes a place, unless ctx ends first.
func (s Semaphore) Acquire(ctx context.Context) error {
	if s.clock.Wait(ctx, s.free, Forever) {
		return nil
	}
	return ctx.Err()
}

// Release gives a place back.
func (s Semaphore) Release() { s.free <- struct{}{} }

// Parallel calls do for 0 to n-1 at once, and waits. If a call panics, so does Parallel.
func (c Clock) Parallel(n int, do func(i int)) {
	if n == 1 {
		do(0)
		return
	}
	all := Group{Clock: c}
	var panicked atomic.Pointer[string]
	for i := range n {
		all.Go(func() {
			defer func() {
				if cause := recover(); cause != nil {
					panicked.Store(new(fmt.Sprintf("%v\n%s", cause, debug.Stack())))
				}
			}()
			do(i)
		})
	}
	all.Wait()
	if cause := panicked.Load(); cause != nil {
		panic(*cause)
	}
}
