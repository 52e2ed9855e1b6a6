package sched

import (
	"container/heap"
	"time"
)

// An Event is a call that is due at some time.
type Event struct {
	agenda *agenda
	due    time.Duration
	number uint64
	happen func()
	place  int // in the agenda, or -1
}

// Stop reports whether it has kept the Event from happening.
func (e *Event) Stop() bool {
	if e.place < 0 {
		return false
	}
	heap.Remove(e.agenda, e.place)
	return true
}

// An agenda is a heap of events.
type agenda []*Event

func (a agenda) Len() int { return len(a) }

func (a agenda) Less(i, j int) bool {
	return a[i].due < a[j].due || a[i].due == a[j].due && a[i].number < a[j].number
}

func (a agenda) Swap(i, j int) {
	a[i], a[j] = a[j], a[i]
	a[i].place, a[j].place = i, j
}

func (a *agenda) Push(event any) {
	e := event.(*Event)
	e.place = len(*a)
	*a = append(*a, e)
}

func (a *agenda) Pop() any {
	last := len(*a) - 1
	e := (*a)[last]
	e.place = -1
	*a = (*a)[:last]
	return e
}
