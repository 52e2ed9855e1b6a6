package audit

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/throughline/throughline/backend/cache/redis"
	"github.com/throughline/throughline/backend/clock"
)

const (
	task = "audit"
	// holdLife is how long the audit of a proxy that died keeps others from theirs.
	holdLife = 30 * time.Second
	// maxLogged bounds the wrong entries that a scheduled audit names.
	maxLogged = 100
	// noteFormat is that of a Last in Redis.
	noteFormat = "audit 1: %d %d %d %d"
)

// RunEvery has one of the proxies that call it audit and repair the cache at this
// interval, until ctx ends.
func (a Auditor) RunEvery(ctx context.Context, interval time.Duration, perSecond int) {
	for clock.System.Sleep(ctx, min(interval/4, time.Minute)) {
		turn := a.Redis.Task(task)
		if held, _ := turn.Hold(holdLife); held { // the cache logs an outage
			a.runHolding(ctx, turn, interval, perSecond)
		}
	}
}

func (a Auditor) runHolding(ctx context.Context, turn redis.Task, interval time.Duration, perSecond int) {
	began := time.Now()
	found := 0
	report, err := a.Run(ctx, Options{
		Rate: perSecond, Repair: true,
		Found: func(f Finding) {
			found++
			if found <= maxLogged {
				a.Log.Warn("the audit found a wrong entry", "table", f.Table, "key", f.Key, "problem", f.Problem)
			}
		},
		Progress: func(float64) error {
			held, err := turn.Hold(holdLife)
			if err == nil && !held {
				return errors.New("another proxy has taken it over")
			}
			return err
		},
	})
	if err == nil {
		a.Log.Info("audited the cache", "checked", report.Checked, "wrong", report.Wrong,
			"percent_right", report.PercentRight(), "not_compared", report.NotCompared)
		_, _ = turn.Hold(interval - time.Since(began)) // otherwise the next one is early
	} else if ctx.Err() == nil {
		a.Log.Warn("the audit did not finish", "error", err)
	}
}

// A Last is the last audit that finished, on any proxy or by hand.
type Last struct {
	Report
	Ended time.Time
}

func (a Auditor) note(r Report) {
	if err := a.Redis.Task(task).Note(fmt.Sprintf(noteFormat, time.Now().UnixMilli(), r.Checked, r.Wrong, r.Repaired)); err != nil {
		a.Log.Warn("cannot store the audit's totals, so the metrics lack them", "error", err)
	}
}

// ReadLast takes one round trip. It returns nil if there has been none.
func ReadLast(t *redis.Tier) (*Last, error) {
	note, err := t.Task(task).Noted()
	var last Last
	var ended int64
	if n, _ := fmt.Sscanf(note, noteFormat, &ended, &last.Checked, &last.Wrong, &last.Repaired); n < 4 {
		return nil, err
	}
	last.Ended = time.UnixMilli(ended)
	return &last, nil
}
