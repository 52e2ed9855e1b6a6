package binlog

import (
	"context"
	"time"

	"github.com/throughline/throughline/backend/changes"
)

// Lag implements changes.Gauge: it waits for the follower to pass the log's present end.
func (f *Feed) Lag(ctx context.Context) (time.Duration, error) {
	r := f.current.Load()
	if r == nil {
		return 0, changes.ErrNoLag
	}
	asking, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	rows, err := f.db.Query(asking, r.status)
	if err != nil {
		return 0, err
	} else if len(rows) == 0 {
		return 0, changes.ErrNoLag
	}
	end, err := position(rows[0].At(0).Text, rows[0].At(1).Text)
	if err != nil {
		return 0, err
	}
	return changes.TimeUntil(ctx, func() (bool, error) {
		if f.current.Load() != r {
			return false, changes.ErrNoLag
		}
		reached := r.reached.Load()
		return reached != nil && reached.Compare(end) >= 0, nil
	})
}
