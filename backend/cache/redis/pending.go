package redis

import (
	"maps"
	"slices"
	"time"

	"github.com/throughline/throughline/backend/cache/shared"
	"github.com/throughline/throughline/backend/clock"
)

// The bounds of pendingInvalidations. Past either, the whole shard is invalidated instead.
const (
	MaxPending      = 100_000
	MaxPendingBytes = 16 << 20
)

// pendingInvalidations are those that did not reach Redis.
type pendingInvalidations struct {
	names map[string]bool
	bytes int
	since clock.Instant
}

func (p *pendingInvalidations) empty() bool { return len(p.names) == 0 }

func (p *pendingInvalidations) all() bool { return p.names[shared.Everything] }

func (p *pendingInvalidations) add(names []string, since clock.Instant) {
	if p.empty() {
		*p = pendingInvalidations{names: map[string]bool{}, since: since}
	}
	p.since = min(p.since, since)
	for _, name := range names {
		switch {
		case p.all(), p.names[name]:
		case name == shared.Everything, len(p.names) >= MaxPending, p.bytes+len(name) > MaxPendingBytes:
			p.names = map[string]bool{shared.Everything: true}
		default:
			p.names[name] = true
			p.bytes += len(name)
		}
	}
}

// postpone has names invalidated before the shard is used again.
func (r *remote) postpone(names []string, cause error) { r.postponeSince(names, r.clock.Now(), cause) }

func (r *remote) postponeSince(names []string, since clock.Instant, cause error) {
	r.mu.Lock()
	r.pending.add(names, since)
	s := r.current.Load()
	r.mu.Unlock()
	r.fail(s, cause) // only a new session sends them
}

func (r *remote) inherit(old *remote) {
	old.mu.Lock()
	names, since := slices.Sorted(maps.Keys(old.pending.names)), old.pending.since
	old.mu.Unlock()
	if names != nil {
		r.postponeSince(names, since, shared.ErrAway)
	}
}

// sendPending works on a session that is not in use yet, and puts back what it could not send.
func (r *remote) sendPending(s *session, p pendingInvalidations) (err error) {
	names := slices.Sorted(maps.Keys(p.names))
	var found outcome
	for err == nil && len(names) > 0 {
		part := names[:min(len(names), shared.MaxBatch)]
		err = r.invalidateOn(s, &shared.Fence{Foreign: true}, part, &found)
		if err == nil {
			names = names[len(part):]
		}
	}
	if strangers := strangersIn([][]string{found.strangers}, nil); len(strangers) > 0 {
		r.running.Go(func() { r.onStrangers(strangers) })
	}
	if isRefusal(err) { // a name that Redis refuses must not keep this proxy away for good
		names = []string{shared.Everything}
	}
	if err != nil {
		r.postponeSince(names, p.since, err)
	}
	return err
}

// Pending counts the invalidations that wait in memory for Redis, and gives the age
// of the oldest. Past their bounds they count as MaxPending.
func (t *Tier) Pending() (count int, age time.Duration) {
	for _, r := range t.remotes {
		r.mu.Lock()
		p := r.pending
		if p.all() {
			count += MaxPending
		} else {
			count += len(p.names)
		}
		if !p.empty() {
			age = max(age, t.clock.Now()-p.since)
		}
		r.mu.Unlock()
	}
	return count, age
}
