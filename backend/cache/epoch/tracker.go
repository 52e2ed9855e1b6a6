package epoch

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/throughline/throughline/backend/clock"
	"github.com/throughline/throughline/backend/topology"
)

// A Tracker is one proxy's knowledge of the record. Its first three fields describe
// the Redis that the proxy was given.
type Tracker struct {
	Kind   topology.Kind
	Shards int
	Home   []string // the tables that it needs beside the queue

	Mark   string // empty while the record has no row
	State  State
	Absent bool // the record is not installed

	since   []clock.Instant // when each shard's Step was first read
	doubted clock.Instant   // likewise for the doubt
}

// Observe takes a reading of the record.
func (t *Tracker) Observe(mark, text string, now clock.Instant) error {
	t.Absent = false
	var read State
	if mark != "" {
		if err := json.Unmarshal([]byte(text), &read); err != nil || read.Shards == nil {
			return errors.Join(errors.New("it is damaged; stop the proxies and delete its row"), err)
		}
	}
	since := make([]clock.Instant, len(read.Shards))
	for i, s := range read.Shards {
		since[i] = now
		if i < len(t.State.Shards) && s.Step == t.State.Shards[i].Step {
			since[i] = t.since[i]
		}
	}
	if mark != t.Mark {
		t.doubted = now // any change shows that the record is in use
	}
	t.Mark, t.State, t.since = mark, read, since
	return nil
}

// ObserveAbsence takes a reading that found no record installed.
func (t *Tracker) ObserveAbsence() error {
	if t.Kind != topology.Single {
		return fmt.Errorf("on Sentinel and Cluster a deposed master goes on answering, and %w", ErrNoRecord)
	}
	if !t.Absent {
		t.Mark, t.Absent = "", true
		t.State = t.Fresh(On, nil)
	}
	return nil
}

// Fresh returns a record that has all shards in one phase, with the masters that were seen.
func (t *Tracker) Fresh(p Phase, seen []Sighting) State {
	s := State{Kind: t.Kind, Home: t.Home}
	for i := range t.Shards {
		var found Master
		if seen != nil {
			found = seen[i].Found
		}
		s.Shards = append(s.Shards, found.enter(p))
	}
	return s
}

// foreign reports whether the record is about another kind of Redis than this proxy's.
func (t *Tracker) foreign() bool { return t.State.Kind != t.Kind || len(t.State.Shards) != t.Shards }

// Usable returns the record's state, unless this proxy cannot act on that.
func (t *Tracker) Usable() State {
	switch {
	case t.foreign():
		return t.Fresh(Moving, nil)
	case !t.State.houses(t.Home):
		return t.State.housing(t.Home)
	}
	return t.State
}

// Decide returns what a record that has a row should say now. discovered is whether
// the deployment has answered. A step to On must wait for the master to be emptied.
func (t *Tracker) Decide(seen []Sighting, discovered bool, now clock.Instant) State {
	next := t.State
	overruled := next.Doubted && now-t.doubted > doubtLife
	switch {
	case t.foreign() && overruled:
		return t.Fresh(Moving, seen)
	case t.foreign():
		next.Doubted = true
		return next
	case !next.houses(t.Home):
		return next.housing(t.Home)
	}

	next.Shards = slices.Clone(next.Shards)
	dissent := false
	for i, s := range next.Shards {
		next.Shards[i] = s.next(now-t.since[i], seen[i], overruled)
		dissent = dissent || next.Shards[i].outranks(seen[i].Found)
	}
	if discovered {
		next.Doubted = dissent
	}
	return next
}
