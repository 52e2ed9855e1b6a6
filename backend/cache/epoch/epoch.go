// Package epoch owns the rules of the epoch record, and does no I/O.
//
// The record says which Redis is in use, and whether anything may be served from
// it. It lives in the database, because a deposed master goes on answering and a
// proxy that is cut off from Redis cannot tell the others there.
//
// A proxy acts on the record only within Lease of asking for it, and sends a commit
// only then. So Lease after a change nobody serves under the old state, and
// CommitLife later nobody commits under it. Each shard goes round:
//
//	on ──▶ closing ──▶ off ◀──▶ opening ──▶ on
//	any ──▶ moving ───────────────▲
//
// Any proxy makes any step, by compare-and-swap.
package epoch

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"time"

	"github.com/throughline/throughline/backend/topology"
)

const (
	// Lease is how long one reading of the record may be acted on.
	Lease = 2 * time.Second
	// LeaseWait outlasts any Lease, even on a clock that runs slow.
	LeaseWait = Lease + Lease/8
	// CommitLife bounds a commit that has been sent.
	CommitLife = 5 * time.Second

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

// A Phase says what readers and writers may do with a shard.
type Phase string

// The phases.
const (
	On      Phase = "on"      // readers use the master, and writers fence there
	Closing Phase = "closing" // like Opening, but some readers may not know yet
	Off     Phase = "off"     // nothing is served, so writers need no fence
	Opening Phase = "opening" // nothing is served, and writers fence
	Moving  Phase = "moving"  // readers may still use another master, so writers wait
)

// A State is the record's content. Its JSON is a stored format.
type State struct {
	Kind   topology.Kind `json:"kind"`
	Shards []Shard       `json:"shards"`
	// Home lists the tables that a cluster keeps beside the write-behind queue.
	Home []string `json:"home,omitempty"`
	// Doubted is set by a proxy that finds another Redis, and cleared by any that does not.
	Doubted bool `json:"doubted,omitempty"`
}

// A Shard is what the record says of one.
type Shard struct {
	Step  string `json:"epoch"` // random, and new with each step
	Phase Phase  `json:"phase"`
	Master
}

// A Master is a shard's. It is empty for a single server, whose address may differ
// from proxy to proxy, and while none is known.
type Master struct {
	Addr string `json:"master,omitempty"`
	Rank int64  `json:"rank,omitempty"` // the topology.Layout's Version
}

func (m Master) enter(p Phase) Shard { return Shard{rand.Text()[:16], p, m} }

// A Sighting is what one proxy knows of a shard.
type Sighting struct {
	Found     Master // one that the deployment names now, and that has answered as such
	Connected bool   // to the record's master
	CutOff    bool   // a write waits to go without a fence
}

// next returns the step that is due, or s, which has stood for age.
func (s Shard) next(age time.Duration, seen Sighting, overruled bool) Shard {
	switch {
	case s.yieldsTo(seen.Found, seen.Connected), s.outranks(seen.Found) && overruled:
		return seen.Found.enter(Moving)
	case s.Phase == On && seen.CutOff:
		return s.enter(Closing)
	case s.Phase == Closing && age > LeaseWait, s.Phase == Opening && seen.CutOff:
		return s.enter(Off)
	case s.Phase == Moving && age > LeaseWait, s.Phase == Off && age > offAtLeast && seen.Connected && !seen.CutOff:
		return s.enter(Opening)
	case s.Phase == Opening && age > LeaseWait+CommitLife && seen.Connected:
		return s.enter(On)
	}
	return s
}

// yieldsTo keeps a master that works against one of its own rank, which may be
// another address of the same server.
func (m Master) yieldsTo(found Master, connected bool) bool {
	return found.Addr != "" && found.Addr != m.Addr && (found.Rank > m.Rank || found.Rank == m.Rank && !connected)
}

func (m Master) outranks(found Master) bool {
	return found.Addr != "" && found.Addr != m.Addr && found.Rank < m.Rank
}

func (s State) houses(tables []string) bool {
	return !slices.ContainsFunc(tables, func(t string) bool { return !slices.Contains(s.Home, t) })
}

// housing adds tables to Home, which moves their entries.
func (s State) housing(tables []string) State {
	s.Home = slices.Compact(slices.Sorted(slices.Values(slices.Concat(s.Home, tables))))
	s.Shards = slices.Clone(s.Shards)
	for i := range s.Shards {
		s.Shards[i] = s.Shards[i].enter(Moving)
	}
	return s
}
