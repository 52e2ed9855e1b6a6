package changes

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/throughline/throughline/backend/clock"
)

// A Gauge is a Feed that can tell how far behind it is.
type Gauge interface {
	// Lag returns how long a change takes from its commit to its delivery. Finding
	// that out may take as long.
	Lag(ctx context.Context) (time.Duration, error)
}

// ErrNoLag is returned by a Gauge that can measure only while it follows.
var ErrNoLag = errors.New("this proxy cannot measure the feed's lag")

// LagOf is Gauge.Lag for any feed.
func LagOf(ctx context.Context, feed Feed) (time.Duration, error) {
	if g, ok := feed.(Gauge); ok {
		return g.Lag(ctx)
	}
	return 0, ErrNoLag
}

// TimeUntil returns how long it takes for passed to hold, and overstates that by
// at most a quarter or a millisecond.
func TimeUntil(ctx context.Context, passed func() (bool, error)) (time.Duration, error) {
	for began := time.Now(); ; {
		took := time.Since(began)
		if ok, err := passed(); ok || err != nil {
			return took, err
		}
		if !clock.System.Sleep(ctx, min(max(took/4, time.Millisecond), time.Second)) {
			return 0, ctx.Err()
		}
	}
}

// lagMemory is how long a finished measurement stands in for one under way.
const lagMemory = time.Minute

// Progress tells how a feed is doing in this proxy.
type Progress struct {
	Following        bool
	Events, Failures uint64
	Problem          error // the last failure, until the feed is followed again by any proxy
	Lag              time.Duration
	Measured         bool // Lag is known
}

// A Meter is a Feed that keeps the Progress of the one inside it.
type Meter struct {
	Feed Feed

	mu       sync.Mutex
	progress Progress
	began    time.Time // of the measurement under way, or zero
	ended    time.Time // of the last one
}

func (m *Meter) update(change func(*Progress)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change(&m.progress)
}

// Follow implements Feed.
func (m *Meter) Follow(ctx context.Context, deliver func([]Event) error) error {
	err := m.Feed.Follow(ctx, func(events []Event) error {
		err := deliver(events)
		if err == nil {
			m.update(func(p *Progress) {
				p.Following = true
				p.Problem = nil
				p.Events += uint64(len(events))
			})
		}
		return err
	})
	m.update(func(p *Progress) {
		p.Following = false
		p.Problem = nil
		if err != nil && ctx.Err() == nil && !errors.Is(err, ErrFollowed) {
			p.Problem = err
			p.Failures++
		}
	})
	return err
}

// Measure takes the lag, for one caller at a time.
func (m *Meter) Measure(ctx context.Context) {
	m.update(func(*Progress) { m.began = time.Now() })
	lag, err := LagOf(ctx, m.Feed)
	m.update(func(p *Progress) {
		p.Lag = lag
		p.Measured = err == nil
		m.began = time.Time{}
		m.ended = time.Now()
	})
}

// Progress counts a measurement under way as a lag of at least its age, so a feed
// that is stuck shows one that grows.
func (m *Meter) Progress() Progress {
	m.mu.Lock()
	defer m.mu.Unlock()
	p := m.progress
	if !m.began.IsZero() {
		if !p.Measured || m.began.Sub(m.ended) > lagMemory {
			p.Lag = 0
		}
		p.Lag = max(p.Lag, time.Since(m.began))
		p.Measured = true
	}
	return p
}
