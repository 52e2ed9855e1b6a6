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
	promise := r.promise()
	if promise == history.Linearizable {
		r.report.Linearizable = 1
	}
	return history.Judge(r.ops, nil, promise)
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
