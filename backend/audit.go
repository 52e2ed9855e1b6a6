package backend

import (
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/throughline/throughline/backend/cache"
)

const (
	// auditPage bounds the entries that are compared at once.
	auditPage = 256
	// auditGrace is how long a feed or a queue has to remove an entry that differs.
	auditGrace = 2 * time.Second
	// maxDoubts bounds the pages that wait for their recheck.
	maxDoubts = 1000
	// auditClaim is how long the audit of a proxy that died keeps others from theirs.
	auditClaim = 30 * time.Second
	// maxLogged bounds the wrong entries that a scheduled audit names.
	maxLogged = 100
)

// An Audit compares what Redis holds with the database.
type Audit struct {
	Rate   int  // entries a second
	Repair bool // evict the wrong ones
	// Found is called for each wrong entry.
	Found func(Finding)
	// Progress is told the share of Redis that has been scanned. An error ends the audit.
	Progress func(share float64) error
}

// An AuditReport counts entries. Checked includes Wrong, which includes Repaired.
type AuditReport struct {
	Checked, Wrong, Repaired int
	NotCompared              int // stored under another mapping file's layout
}

// PercentRight is rounded down to four decimals, so it is 100 only if nothing is wrong.
func (r AuditReport) PercentRight() float64 {
	if r.Wrong == 0 {
		return 100
	}
	return math.Floor(1e6*float64(r.Checked-r.Wrong)/float64(r.Checked)) / 1e4
}

// A doubt is the entries of one page that differed from the database.
//
// One of them is wrong if the very same fill still differs after auditGrace. A
// proxy's write removes it before the commit, and a feed's event soon after.
type doubt struct {
	due    time.Time
	prints map[string]uint64 // by name
}

type auditor struct {
	Audit
	store  *Store
	report AuditReport
	doubts []doubt
}

// Audit scans all of this database's entries. With an error, the report covers
// those that it got to.
func (s *Store) Audit(ctx context.Context, options Audit) (AuditReport, error) {
	a := &auditor{Audit: options, store: s}
	err := a.run(ctx)
	if err == nil {
		s.noteAudit(a.report)
	}
	return a.report, err
}

func (a *auditor) run(ctx context.Context) error {
	page := min(a.Rate, auditPage)
	pace := rate.NewLimiter(rate.Limit(a.Rate), page)
	for cursor := (cache.Cursor{}); ; {
		names, next, err := a.store.cache.Scan(cursor, page)
		if err != nil {
			return err
		}
		// Passing over other programs' keys is cheap, but not free.
		if err := pace.WaitN(ctx, max(page/10-len(names), 0)); err != nil {
			return err
		}
		for part := range slices.Chunk(names, page) {
			if err := pace.WaitN(ctx, len(part)); err != nil {
				return err
			}
			if err := a.check(ctx, part); err != nil {
				return err
			}
		}
		if cursor = next; cursor.Done() == 1 {
			return a.recheckDown(ctx, 0, 1)
		}
		if err := a.recheckDown(ctx, maxDoubts, cursor.Done()); err != nil {
			return err
		}
	}
}

func (a *auditor) check(ctx context.Context, names []string) error {
	verdicts, err := a.store.compare(ctx, names)
	prints := map[string]uint64{}
	for _, v := range verdicts {
		if v.Condition == cache.Foreign {
			a.report.NotCompared++
		} else if v.Condition != cache.Idle {
			a.report.Checked++
		}
		if v.problem != "" {
			prints[v.Name] = v.Print
		}
	}
	if len(prints) > 0 {
		a.doubts = append(a.doubts, doubt{time.Now().Add(auditGrace), prints})
	}
	return err
}

// recheckDown rechecks the doubts that are due, and waits for more until at most keep are left.
func (a *auditor) recheckDown(ctx context.Context, keep int, scanned float64) error {
	for {
		if err := a.Progress(scanned); err != nil {
			return err
		}
		if len(a.doubts) == 0 || len(a.doubts) <= keep && time.Now().Before(a.doubts[0].due) {
			return nil
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(time.Until(a.doubts[0].due)):
		}
		if err := a.recheck(ctx, a.doubts[0]); err != nil {
			return err
		}
		a.doubts = a.doubts[1:]
	}
}

func (a *auditor) recheck(ctx context.Context, d doubt) error {
	verdicts, err := a.store.compare(ctx, keysOf(d.prints))
	if err != nil {
		return err
	}
	var wrong []string
	for _, v := range verdicts {
		if v.problem != "" && v.Print == d.prints[v.Name] {
			wrong = append(wrong, v.Name)
			a.Found(v.finding())
		}
	}
	if a.report.Wrong += len(wrong); !a.Repair || wrong == nil {
		return nil
	}
	if err := a.store.cache.Evict(wrong); err != nil {
		return err
	}
	a.report.Repaired += len(wrong)
	return nil
}

// AuditEvery has one of the proxies that call it audit and repair the cache at
// this interval, until the Store closes.
func (s *Store) AuditEvery(interval time.Duration, perSecond int) {
	if s.cache.Solo() {
		s.log.Warn("the audit schedule has no effect", "error", cache.ErrSolo)
		return
	}
	s.background.Go(func() {
		for s.sleep(min(interval/4, time.Minute)) {
			claim := s.cache.Claim("audit")
			if held, _ := claim.Hold(auditClaim); held { // the cache logs an outage
				s.auditUnder(claim, interval, perSecond)
			}
		}
	})
}

func (s *Store) auditUnder(claim cache.Claim, interval time.Duration, perSecond int) {
	began, logged := time.Now(), 0
	report, err := s.Audit(s.closing, Audit{
		Rate: perSecond, Repair: true,
		Found: func(f Finding) {
			if logged++; logged <= maxLogged {
				s.log.Warn("the audit found a wrong entry", "table", f.Table, "key", f.Key, "problem", f.Problem)
			}
		},
		Progress: func(float64) error {
			held, err := claim.Hold(auditClaim)
			if err == nil && !held {
				return errors.New("another proxy has taken it over")
			}
			return err
		},
	})
	if err == nil {
		s.log.Info("audited the cache", "checked", report.Checked, "wrong", report.Wrong,
			"percent_right", report.PercentRight(), "not_compared", report.NotCompared)
		_, _ = claim.Hold(interval - time.Since(began)) // otherwise the next one is early
	} else if s.closing.Err() == nil {
		s.log.Warn("the audit did not finish", "error", err)
	}
}
