package cache

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/throughline/throughline/backend/topology"
)

// The epoch record says which Redis is in use, and whether anything may be served
// from it. It lives in the database, because a deposed master goes on answering
// and a proxy that is cut off from Redis cannot tell the others there.
//
// A proxy acts on the record only within recordLease of asking for it, and sends
// a commit only then. So recordLease after a change nobody serves under the old
// state, and commitLife later nobody commits under it. Each shard goes round:
//
//	on ──▶ closing ──▶ off ◀──▶ opening ──▶ on
//	any ──▶ moving ───────────────▲
//
// Any proxy makes any step, by compare-and-swap.

const (
	recordLease = 2 * time.Second
	// recordWait outlasts any lease on the record, even on a clock that runs slow.
	recordWait = recordLease + recordLease/8
	// commitLife bounds a commit that has been sent.
	commitLife = fenceLife / 2
	// offAtLeast keeps a proxy that is cut off from having to change the record for each write.
	offAtLeast = time.Second
	// doubtLife is how long a doubt must stand before the record gives way to a
	// Redis that does not rank above it, such as one that was set up anew.
	doubtLife = 5 * time.Second
)

// A Record stores the epoch record as opaque text.
type Record interface {
	// Read returns the text and a mark that changes with it. Both are empty at first.
	// It fails with ErrNoRecord while there is nowhere to store them.
	Read(ctx context.Context) (mark, text string, err error)
	// Unreachable tells an outage of the database from other errors of Read.
	Unreachable(err error) bool
	// Replace does nothing unless the mark is still this one.
	Replace(ctx context.Context, mark, text string) error
}

// ErrNoRecord means that the epoch record is not installed. A single server is
// then always on, under the same lease, so that an installation is noticed in time.
var ErrNoRecord = errors.New("the epoch record is not installed; run `throughline install`")

type noRecord struct{ Record }

func (noRecord) Read(context.Context) (_, _ string, err error) { return "", "", ErrNoRecord }
func (noRecord) Unreachable(error) bool                        { return false }

type phase string

const (
	on      phase = "on"      // readers use the master, and writers fence there
	closing phase = "closing" // like opening, but some readers may not know yet
	off     phase = "off"     // nothing is served, so writers need no fence
	opening phase = "opening" // nothing is served, and writers fence
	moving  phase = "moving"  // readers may still use another master, so writers wait
)

// A state is the record's content. Its JSON is a stored format.
type state struct {
	Kind   topology.Kind `json:"kind"`
	Shards []standing    `json:"shards"`
	// Home lists the tables that a cluster keeps beside the write-behind queue.
	Home []string `json:"home,omitempty"`
	// Doubted is set by a proxy that finds another Redis, and cleared by any that does not.
	Doubted bool `json:"doubted,omitempty"`
}

type standing struct {
	Epoch string `json:"epoch"` // random, and new with each step
	Phase phase  `json:"phase"`
	seat
}

// A seat is a shard's master. It is empty for a single server, whose address
// may differ from proxy to proxy, and while none is known.
type seat struct {
	Master string `json:"master,omitempty"`
	Rank   int64  `json:"rank,omitempty"` // the topology.Layout's Version
}

func (s standing) enter(p phase) standing { return standing{newToken(), p, s.seat} }

// A sighting is what one proxy knows of a shard.
type sighting struct {
	age       time.Duration // since it first read this Epoch
	found     seat          // a master that the deployment names now, and that has answered as one
	connected bool          // to the record's master
	cutOff    bool          // a write waits to go without a fence
}

// next returns the step that is due, or s. A step to on must wait for the
// master's own epoch to be raised.
func (s standing) next(seen sighting, overruled bool) standing {
	switch {
	case s.yieldsTo(seen.found, seen.connected), s.outranks(seen.found) && overruled:
		s.seat = seen.found
		return s.enter(moving)
	case s.Phase == on && seen.cutOff:
		return s.enter(closing)
	case s.Phase == closing && seen.age > recordWait, s.Phase == opening && seen.cutOff:
		return s.enter(off)
	case s.Phase == moving && seen.age > recordWait, s.Phase == off && seen.age > offAtLeast && seen.connected && !seen.cutOff:
		return s.enter(opening)
	case s.Phase == opening && seen.age > recordWait+commitLife && seen.connected:
		return s.enter(on)
	}
	return s
}

// yieldsTo keeps a master that works against one of its own rank, which may be
// another address of the same server.
func (s standing) yieldsTo(found seat, connected bool) bool {
	return found.Master != "" && found.Master != s.Master && (found.Rank > s.Rank || found.Rank == s.Rank && !connected)
}

func (s standing) outranks(found seat) bool {
	return found.Master != "" && found.Master != s.Master && found.Rank < s.Rank
}

func newState(kind topology.Kind, p phase, seats []seat, home []string) state {
	s := state{Kind: kind, Home: home}
	for _, found := range seats {
		s.Shards = append(s.Shards, standing{newToken(), p, found})
	}
	return s
}

func (s state) houses(tables []string) bool {
	return !slices.ContainsFunc(tables, func(t string) bool { return !slices.Contains(s.Home, t) })
}

// housing adds tables to Home, which moves their entries.
func (s state) housing(tables []string) state {
	s.Home, s.Shards = slices.Compact(slices.Sorted(slices.Values(slices.Concat(s.Home, tables)))), slices.Clone(s.Shards)
	for i := range s.Shards {
		s.Shards[i] = s.Shards[i].enter(moving)
	}
	return s
}
