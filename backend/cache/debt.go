package cache

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/redis/go-redis/v9"
)

// The bounds of a debt. Past either, the whole cache is invalidated instead.
const (
	maxOwed      = 100_000
	maxOwedBytes = 16 << 20
)

// A debt is the invalidations that did not reach Redis.
type debt struct {
	names map[string]bool
	bytes int
	all   bool // the epoch must change
	since instant
}

func (d *debt) empty() bool { return !d.all && len(d.names) == 0 }

func (d *debt) add(names []string) {
	if d.names == nil {
		d.names = map[string]bool{}
	}
	for _, name := range names {
		if d.all = d.all || len(d.names) >= maxOwed || d.bytes+len(name) > maxOwedBytes; d.all {
			d.names = nil
			return
		}
		if !d.names[name] {
			d.names[name] = true
			d.bytes += len(name)
		}
	}
}

func (r *remote) owe(names []string, cause error) {
	r.mu.Lock()
	if r.owed.empty() {
		r.owed.since = now()
	}
	r.owed.add(names)
	s := r.current.Load()
	r.mu.Unlock()
	r.fail(s, cause) // one that began meanwhile has not paid
}

func (r *remote) oweAll() {
	r.mu.Lock()
	r.owed = debt{all: true, since: now()}
	r.mu.Unlock()
	r.owe(nil, ErrNoRecord)
}

func (r *remote) inDebt() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return !r.owed.empty()
}

// pay settles the debt on a session that is not in use yet, and keeps what it
// could not settle. It is called with mu held, and releases it meanwhile.
func (r *remote) pay(s *session) (err error) {
	d := r.owed
	r.owed = debt{}
	r.mu.Unlock()
	if d.all {
		err = r.raiseEpoch(s)
	}
	names := slices.Collect(maps.Keys(d.names))
	var o outcome
	for err == nil && len(names) > 0 {
		part := names[:min(len(names), maxBatch)]
		if err = r.invalidateOn(s, &Fence{foreign: true}, part, &o); err == nil {
			names = names[len(part):]
		}
	}
	if strangers := missing([][]string{o.strangers}, nil); len(strangers) > 0 {
		r.tier.running.Go(func() { _ = r.tier.invalidateStrangers(strangers, true) }) // they may be on other shards
	}
	r.mu.Lock()
	if err != nil {
		// A name that Redis refuses must not keep this proxy away for good.
		r.owed.all = r.owed.all || d.all || isReply(err)
		r.owed.add(names)
		r.owed.since = d.since
	}
	return err
}

func isReply(err error) bool {
	_, ok := errors.AsType[redis.Error](err)
	return ok
}

// Repair is Invalidate for the names of any proxy's write. Its error wraps
// ErrAway unless Redis refuses these names while it takes others.
func (c *Cache) Repair(names []string) error {
	_, err := c.shared.invalidate(&Fence{cache: c, names: names, foreign: true}, false)
	c.drop(names)
	if refusal, ok := errors.AsType[redis.Error](err); ok && c.Invalidate([]string{""}) == nil { // no table has this name, and every shard gets it
		return fmt.Errorf("refused by Redis: %w", refusal)
	}
	return err
}
