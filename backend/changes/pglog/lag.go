package pglog

import (
	"context"
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/throughline/throughline/backend/changes"
)

// Lag implements changes.Gauge: it waits for the follower to pass the log's present end.
func (f *Feed) Lag(ctx context.Context) (time.Duration, error) {
	w := f.current.Load()
	if w == nil {
		return 0, changes.ErrNoLag
	}
	text, err := f.value(ctx, `SELECT pg_current_wal_flush_lsn()::text`)
	if err != nil {
		return 0, err
	}
	end, err := pglogrepl.ParseLSN(text)
	if err != nil {
		return 0, err
	}
	return changes.TimeUntil(ctx, func() (bool, error) {
		if f.current.Load() != w {
			return false, changes.ErrNoLag
		}
		select {
		case w.stream.arrived <- struct{}{}: // only events wake it otherwise
		default:
		}
		return w.delivered.Load() >= uint64(end), nil
	})
}
