package clock

import (
	"context"
	"sync"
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
