package triggers

import (
	"context"
	"time"

	"github.com/throughline/throughline/backend/changes"
)

// Lag implements changes.Gauge: it waits for the newest event to leave the outbox,
// which any proxy can see, and takes off the time for which a delivered one stays.
func (f *Feed) Lag(ctx context.Context) (time.Duration, error) {
	newest, err := f.query(ctx, "SELECT id FROM %s ORDER BY id DESC LIMIT 1", outboxTable)
	if err != nil || len(newest) == 0 {
		return 0, err
	}
	lag, err := changes.TimeUntil(ctx, func() (bool, error) {
		left, err := f.query(ctx, "SELECT id FROM %s WHERE id = %s", outboxTable, newest[0].At(0).Text)
		return len(left) == 0, err
	})
	return max(lag-f.linger, 0), err
}
