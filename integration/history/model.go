package history

import (
	"math"
	"slices"

	"github.com/anishathalye/porcupine"
)

// A Promise is what a history is held to.
type Promise uint8

const (
	// Linearizable means that every command takes effect at one instant between
	// its call and its return.
	Linearizable Promise = iota
	// NeverStale means that writes are linearizable, and that a read returns a
	// state which the row has had, no older than the last write acknowledged
	// before the read began.
	NeverStale
)

func (p Promise) String() string { return [...]string{"linearizable", "never stale"}[p] }

// A version is a state of the row, and the write that made it.
type version struct {
	row Row
	by  *Op
}

// A step is an Op taking effect or, under NeverStale, its acknowledgement.
type step struct {
	op  *Op
	ack bool
}

// model is one row. Its state is the versions that a read may return, oldest
// first: under Linearizable only ever one.
func (p Promise) model(initial Row) porcupine.Model {
	return porcupine.Model{
		Init:  func() any { return []version{{row: initial}} },
		Equal: func(a, b any) bool { return slices.Equal(a.([]version), b.([]version)) },
		Step: func(state, input, _ any) (bool, any) {
			versions, s := state.([]version), input.(step)
			next, fits := s.op.apply(versions[len(versions)-1].row)
			switch {
			case s.ack:
				// It is not found if a later write was acknowledged first.
				i := slices.IndexFunc(versions, func(v version) bool { return v.by == s.op })
				return true, versions[max(i, 0):]
			case !s.op.Kind.Writes():
				return fits || s.op.Kind != Stored && slices.ContainsFunc(versions, func(v version) bool {
					_, fits := s.op.apply(v.row)
					return fits
				}), state
			case !fits:
				return false, state
			case p == Linearizable:
				return true, []version{{row: next}}
			default:
				return true, append(slices.Clip(versions), version{next, s.op})
			}
		},
	}
}

func (p Promise) steps(ops []*Op) []porcupine.Operation {
	steps := make([]porcupine.Operation, 0, len(ops))
	for _, op := range ops {
		end := int64(op.Return)
		if op.Outcome == Unknown {
			end = math.MaxInt64 // after everything else is as good as never
		} else if p == NeverStale && op.Kind.Writes() {
			steps = append(steps, porcupine.Operation{Input: step{op, true}, Call: end + 1, Return: end + 1})
		}
		steps = append(steps, porcupine.Operation{Input: step{op: op}, Call: int64(op.Call), Return: end})
	}
	return steps
}
