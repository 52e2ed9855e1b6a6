package rows

import (
	"slices"
	"time"

	"github.com/throughline/throughline/schema"
)

// A Policy is what a table's settings ask of the read path and the write path.
type Policy struct {
	Fencing Fencing
	Strong  bool // nothing is served unless it is known to be current
	Queued  bool // writes go to the write-behind queue
	Refresh bool // a write stores the new row
	// InvalidateAgain, unless 0, is how long after a write its entries are invalidated once more.
	InvalidateAgain time.Duration
}

// Fencing is how much a write needs its fence.
type Fencing uint8

// The ways of fencing.
const (
	Preferred Fencing = iota // it may go without, once the cache is off
	Required
	Skipped
)

// PolicyOf returns t's. A table that the file does not name, or nil, has the zero one.
func PolicyOf(t *schema.Table) Policy {
	if t == nil {
		return Policy{}
	}
	p := Policy{
		Strong: t.Consistency == schema.Strong, Queued: t.Write == schema.Behind, Refresh: t.Write == schema.Refresh,
		InvalidateAgain: t.InvalidateAgain,
	}
	switch {
	case p.Strong, p.Queued: // without its fence, a write could overtake the queue
		p.Fencing = Required
	case t.Consistency == schema.Eventual:
		p.Fencing = Skipped
	}
	return p
}

// Queued reports whether writes of the key go to the queue.
func Queued(key schema.Key) bool { return PolicyOf(key.Mapping.Table).Queued }

// NeedFence reports whether it is Required for any of the keys.
func NeedFence(keys []schema.Key) bool {
	return slices.ContainsFunc(keys, func(key schema.Key) bool { return PolicyOf(key.Mapping.Table).Fencing == Required })
}
