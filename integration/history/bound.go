package history

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// JudgeBound judges rows that are only counted up, by proxies and by plain SQL. A
// GetCount must show each Incr that a proxy acknowledged before it began, and each
// Outside one that had ended the bound before. It also returns the greatest age of
// a change that a read has missed.
func JudgeBound(ops []Op, bound time.Duration) (oldest time.Duration, err error) {
	writes := map[int][]Op{}
	for _, op := range ops {
		if op.Kind == Incr && op.Outcome == OK {
			writes[op.Row] = append(writes[op.Row], op)
		}
	}
	byCount := func(w Op, count int64) int { return cmp.Compare(w.Result.Count, count) }
	for _, some := range writes {
		slices.SortFunc(some, func(a, b Op) int { return byCount(a, b.Result.Count) })
	}
	for _, read := range ops {
		if read.Kind != GetCount || read.Outcome != OK {
			continue
		}
		first, _ := slices.BinarySearchFunc(writes[read.Row], read.Result.Count+1, byCount)
		for _, missed := range writes[read.Row][first:] {
			age := read.Call - missed.Return
			oldest = max(oldest, age)
			if age > bound || age > 0 && !missed.Outside {
				return oldest, fmt.Errorf("row %d: a read missed a write that was %v old: %w\n  %v\n> %v", read.Row, age, ErrViolated, missed, read)
			}
		}
	}
	return oldest, nil
}
