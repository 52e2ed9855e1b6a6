package sched

import (
	"fmt"
	"runtime/debug"
	"sync/atomic"
	"time"
)

const (
	// A run that goes past either has a goroutine that never ends.
	maxTime  = time.Hour
	maxSteps = 20_000_000
	// patience is the real time that one step may take.
	patience = time.Minute

	blockedOutside = "a goroutine has blocked without its Clock: on a channel, a sleep, or a mutex that is held during a wait"
)

// A watchdog ends a run that cannot go on. It lives outside the bubble, whose time
// stands still while a goroutine waits for a mutex.
type watchdog struct {
	seed    uint64
	steps   atomic.Uint64
	stopped chan struct{}
}

func watch(seed uint64) *watchdog {
	dog := &watchdog{seed: seed, stopped: make(chan struct{})}
	go func() {
		for {
			before := dog.steps.Load()
			select {
			case <-dog.stopped:
				return
			case <-time.After(patience):
			}
			if dog.steps.Load() == before {
				dog.fail(blockedOutside)
			}
		}
	}()
	return dog
}

func (d *watchdog) stop() { close(d.stopped) }

// fail panics with the stacks of all goroutines.
func (d *watchdog) fail(why string) {
	debug.SetTraceback("all")
	panic(fmt.Sprintf("seed %d: %s", d.seed, why))
}
