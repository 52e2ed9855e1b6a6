package compare

import (
	"cmp"
	"math"
	"slices"
	"sort"
	"time"
)

// An operation is a read or a write as its client saw it.
type operation struct {
	row           int
	write, failed bool
	value         int64 // after a failed write, what the database then held
	began, ended  time.Duration
}

type measure int

const (
	reads measure = iota
	staleReads
	longestStale // ms
	throughput   // per second
	readP99      // ms
	writeP99     // ms
	failures
	measures
)

type result [measures]float64

// summarize judges a run. A read is stale if, before it began, a later value of
// its row was acknowledged to a writer or found in the database after a failed
// write. Its staleness is the time from the first such moment to its beginning.
func summarize(ops []operation) (r result) {
	slices.SortFunc(ops, func(a, b operation) int { return cmp.Compare(a.ended, b.ended) })
	newest := map[int][]operation{} // by row, the writes that raised its known value
	for _, op := range ops {
		if known := newest[op.row]; op.write && (len(known) == 0 || op.value > known[len(known)-1].value) {
			newest[op.row] = append(known, op)
		}
	}
	var readTimes, writeTimes []float64
	for _, op := range ops {
		switch {
		case op.failed:
			r[failures]++
		case op.write:
			writeTimes = append(writeTimes, milliseconds(op.ended-op.began))
		default:
			readTimes = append(readTimes, milliseconds(op.ended-op.began))
			known := newest[op.row]
			next := sort.Search(len(known), func(i int) bool { return known[i].value > op.value })
			if next < len(known) && known[next].ended < op.began {
				r[staleReads]++
				r[longestStale] = max(r[longestStale], milliseconds(op.began-known[next].ended))
			}
		}
	}
	r[reads] = float64(len(readTimes))
	r[readP99], r[writeP99] = quantile(readTimes, 0.99), quantile(writeTimes, 0.99)
	if len(ops) > 0 {
		r[throughput] = float64(len(readTimes)+len(writeTimes)) / ops[len(ops)-1].ended.Seconds()
	}
	return r
}

// median takes each measure's own median.
func median(rounds []result) (r result) {
	for m := range measures {
		var values []float64
		for _, round := range rounds {
			values = append(values, round[m])
		}
		r[m] = quantile(values, 0.5)
	}
	return r
}

// quantile is by nearest rank, and 0 for no values. It sorts them.
func quantile(values []float64, q float64) float64 {
	if len(values) == 0 {
		return 0
	}
	slices.Sort(values)
	return values[int(math.Ceil(q*float64(len(values))))-1]
}

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }
