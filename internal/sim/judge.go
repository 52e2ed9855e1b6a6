package sim

import (
	"errors"
	"slices"
	"time"

	"github.com/throughline/throughline/integration/history"
	"github.com/throughline/throughline/schema"
)

// judge holds the history to what the manual promises under the faults that struck.
func (r *run) judge() error {
	if r.bounded() {
		return r.judgeBounded()
	}
	if r.promise() == history.NeverStale {
		return history.Judge(withoutOvertakenKeys(r.ops), nil, history.NeverStale)
	}
	r.report.Linearizable = 1
	return history.Judge(r.ops, nil, history.Linearizable)
}

// withoutOvertakenKeys leaves out the reads of a unique key or a collection that began
// while one write of the row was open, and after another had overtaken it.
//
// The judge would have them show the first write, since the second rests on it. But the
// second invalidates only the keys that it changes, and the first may have lost its fence.
func withoutOvertakenKeys(ops []history.Op) []history.Op {
	writes := map[int][]history.Op{}
	for _, op := range ops {
		if op.Kind.Writes() && op.Outcome != history.Refused {
			writes[op.Row] = append(writes[op.Row], op)
		}
	}
	return slices.DeleteFunc(slices.Clone(ops), func(read history.Op) bool {
		if read.Kind != history.Lookup && read.Kind != history.GetCount {
			return false
		}
		return slices.ContainsFunc(writes[read.Row], func(first history.Op) bool {
			open := first.Return > read.Call || first.Outcome == history.Unknown
			return open && slices.ContainsFunc(writes[read.Row], func(second history.Op) bool {
				return second.Outcome == history.OK && first.Call < second.Return && second.Return < read.Call
			})
		})
	})
}

// judgeBounded also makes sure that no write was lost or doubled.
//
// A unique key that finds nothing has missed only the insert that gave a row that key.
// Later writes leave the key alone, so they do not end a cached absence.
func (r *run) judgeBounded() error {
	var byKey, inDatabase []history.Op
	for _, op := range r.ops {
		switch op.Kind {
		case history.Lookup:
			op.Kind = history.GetCount
			byKey = append(byKey, op)
		case history.Stored:
			op.Result.Email = "" // to the judge, an Incr gives none
			inDatabase = append(inDatabase, op)
		case history.Incr:
			inDatabase = append(inDatabase, op)
			if op.Result.Count == op.Arg.Count {
				byKey = append(byKey, op)
			}
		}
	}
	_, counts := history.JudgeBound(r.ops, r.bound())
	_, absences := history.JudgeBound(byKey, r.bound())
	return errors.Join(counts, absences, history.Judge(inDatabase, nil, history.Linearizable))
}

func (r *run) promise() history.Promise {
	// Before such a write is acknowledged, one proxy may show it while another does not.
	if r.write == schema.Behind || r.files == someCollections || slices.ContainsFunc(r.struck, r.weakens) {
		return history.NeverStale
	}
	return history.Linearizable
}

func (r *run) weakens(f *fault) bool {
	switch f.harm {
	case redisLoses, redisRestarts, masterChanges:
		return true
	case redisAway:
		return r.consistency != schema.Strong
	}
	return false
}

// bound is max_staleness in true time. One proxy's clock measures a copy's age until it
// is stored, and another's afterwards, each from a reading of Redis's that is up to a second old.
func (r *run) bound() time.Duration {
	return r.maxStaleness + time.Duration(r.drift/(1-r.drift)*float64(r.maxStaleness+2*time.Second))
}
