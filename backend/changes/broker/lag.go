package broker

import (
	"context"
	"time"

	"github.com/throughline/throughline/backend/changes"
)

// Lag implements changes.Gauge by the time in the last message. After a silence
// it is unknown: a stopped connector looks like an idle database from here.
func (f *Feed) Lag(context.Context) (time.Duration, error) {
	p := f.Progress()
	if time.Since(p.LastEvent) > time.Minute {
		return 0, changes.ErrNoLag
	}
	return p.Lag, nil
}

// Setting names the feed as the mapping file does.
func (*Feed) Setting() string { return "broker" }
