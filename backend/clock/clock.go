// Package clock owns all that makes one run differ from the next: the monotonic
// time, goroutines, waiting and chance. Code that takes these from a Clock, and
// blocks in no other way, can be run by the simulator.
//
// Wall-clock time and context deadlines need no Clock, and nor does a mutex that
// is never held during a wait.
package clock

import (
	"context"
	"math"
	"math/rand/v2"
	"runtime"
	"time"
)

// An Instant is a reading of a Clock.
type Instant = time.Duration

// Forever is later than any Instant, and can still be added to one.
const Forever = Instant(math.MaxInt64 / 4)

// A Scheduler runs the goroutines of one process.
type Scheduler interface {
	Now() Instant
	Go(f func())
	// AfterFunc runs f on a goroutine of its own, unless it is stopped first.
	AfterFunc(d time.Duration, f func()) Timer
	// Wait blocks until it has received from signal, ctx has ended or limit has
	// passed, and reports the first. signal may be nil, and limit Forever.
	Wait(ctx context.Context, signal <-chan struct{}, limit time.Duration) bool
	// Yield lets other goroutines run.
	Yield()
	Random() uint64
}

// A Timer is a pending AfterFunc.
type Timer interface{ Stop() bool }

// A Clock is a Scheduler, and the ways of waiting that are built on it.
type Clock struct{ Scheduler }

// System is the real one.
var System = Clock{system{}}

// Sleep reports false if ctx ends first.
func (c Clock) Sleep(ctx context.Context, d time.Duration) bool {
	c.Wait(ctx, nil, d)
	return ctx.Err() == nil
}

// Pause is a Sleep that nothing cuts short.
func (c Clock) Pause(d time.Duration) { c.Wait(context.Background(), nil, d) }

// Await blocks until it has received from signal.
func (c Clock) Await(signal <-chan struct{}) { c.Wait(context.Background(), signal, Forever) }

// Upto returns a random duration that is shorter than most, or 0.
func (c Clock) Upto(most time.Duration) time.Duration {
	return time.Duration(c.Random() % uint64(max(most, 1)))
}

// OneIn is true once in about n calls.
func (c Clock) OneIn(n uint64) bool { return c.Random()%n == 0 }

type system struct{}

var started = time.Now()

func (system) Now() Instant                              { return time.Since(started) }
func (system) Go(f func())                               { go f() }
func (system) AfterFunc(d time.Duration, f func()) Timer { return time.AfterFunc(d, f) }
func (system) Yield()                                    { runtime.Gosched() }
func (system) Random() uint64                            { return rand.Uint64() }

func (system) Wait(ctx context.Context, signal <-chan struct{}, limit time.Duration) bool {
	var expired <-chan time.Time
	if limit < Forever {
		expired = time.After(limit)
	} else if ctx.Done() == nil { // every batched request waits so, and a select costs more
		<-signal
		return true
	}
	select {
	case <-signal:
		return true
	case <-ctx.Done():
	case <-expired:
	}
	return false
}
