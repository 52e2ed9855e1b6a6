package cache

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/throughline/throughline/backend/topology"
)

// This file keeps the view current: it asks the deployment for its masters, reads
// the epoch record, and makes the steps that are due.

const (
	searchEvery = 250 * time.Millisecond
	recordEvery = 500 * time.Millisecond
	// recordSoon is the pace while writers wait for the record.
	recordSoon = 50 * time.Millisecond
	// recordTimeout ends a reading before the lease of the last one ends.
	recordTimeout = recordLease - recordEvery - 100*time.Millisecond
)

// A helm is what the steering goroutine remembers.
type helm struct {
	*tier
	mark    string
	state   state
	since   []instant // when each shard's Epoch was first read
	doubted instant   // likewise for the doubt
	failing bool
	absent  bool // the record is not installed
}

func (t *tier) startSteering(ctx context.Context) error {
	h := &helm{tier: t, since: make([]instant, len(t.remotes))}
	t.search(ctx)
	for tries := 0; t.view.Load() == nil; tries++ {
		if _, err := h.turn(ctx); err != nil && tries >= 3 { // proxies that start together race to make the record
			return fmt.Errorf("the epoch record: %w", err)
		}
	}
	if t.deployment.Kind != topology.Single {
		t.running.Go(func() {
			for pause(ctx, searchEvery, nil) {
				t.search(ctx)
			}
		})
	}
	t.running.Go(func() { h.run(ctx) })
	return nil
}

// pause reports false once ctx has ended.
func pause(ctx context.Context, most time.Duration, woken <-chan struct{}) bool {
	select {
	case <-ctx.Done():
	case <-woken:
	case <-time.After(most):
	}
	return ctx.Err() == nil
}

func (t *tier) wake() {
	select {
	case t.woken <- struct{}{}:
	default:
	}
}

// search finds each shard's master. One that is new counts only if it answers as such.
func (t *tier) search(ctx context.Context) {
	seats := make([]seat, len(t.remotes))
	if t.deployment.Kind == topology.Single {
		t.found.Store(&seats)
		return
	}
	layout, err := t.deployment.Discover(ctx)
	if err != nil {
		if t.found.Swap(nil) != nil && ctx.Err() == nil || t.view.Load() == nil {
			t.log.Warn("cannot ask which Redis is the master", "error", err)
		}
		return
	}
	v, news, dead := t.view.Load(), false, map[string]bool{"": true}
	for i, r := range t.remotes {
		master := layout.Owner(topology.Slot(r.prefix))
		if v == nil || master != v.shards[i].Master {
			if dead[master] = dead[master] || r.probe(ctx, master) != nil; dead[master] {
				continue
			}
			news = true
		}
		seats[i] = seat{master, layout.Version}
	}
	if t.found.Store(&seats); news {
		t.wake()
	}
}

func (h *helm) run(ctx context.Context) {
	for wait := recordSoon; pause(ctx, wait, h.woken); {
		changed, err := h.turn(ctx)
		if err != nil && !h.failing && ctx.Err() == nil {
			h.log.Warn("cannot keep up with the epoch record", "error", err)
		}
		h.failing, wait = err != nil, recordEvery
		switch {
		case changed:
			wait = 0
		case slices.ContainsFunc(h.state.Shards, func(s standing) bool { return s.Phase == closing || s.Phase == moving }):
			wait = recordSoon
		case err != nil:
			pause(ctx, recordSoon, nil) // however often it is woken
		}
	}
}

// turn makes a new view, and reports whether it has changed the record since.
func (h *helm) turn(ctx context.Context) (changed bool, err error) {
	if err := h.readOrExcuse(ctx); err != nil || h.absent {
		return false, err
	}
	next := h.decide()
	if reflect.DeepEqual(next, h.state) {
		return false, nil
	}
	text, err := json.Marshal(next)
	if err != nil {
		return false, err
	}
	ctx, cancel := context.WithTimeout(ctx, recordTimeout)
	defer cancel()
	err = h.record.Replace(ctx, h.mark, string(text))
	return err == nil, err
}

func (h *helm) seats() []seat {
	if found := h.found.Load(); found != nil {
		return *found
	}
	return make([]seat, len(h.remotes))
}

// readOrExcuse lets tables that are not strong be served while the database is
// away. One broken connection does not show that, nor does a stall of this process.
func (h *helm) readOrExcuse(ctx context.Context) error {
	if h.read(ctx) == nil {
		return nil
	}
	asked := now()
	err := h.read(ctx)
	if v, failed := h.view.Load(), now(); err != nil && v != nil && h.record.Unreachable(err) && failed-asked < recordLease {
		h.publish(h.visible(), v.until, failed+2*recordTimeout+recordLease) // until the next two have failed
	}
	return err
}

func (h *helm) read(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, recordTimeout)
	defer cancel()
	asked := now()
	mark, text, err := h.record.Read(ctx)
	if errors.Is(err, ErrNoRecord) {
		return h.doWithout(asked)
	} else if err != nil {
		return err
	}
	h.absent = false
	var read state
	if mark == "" {
		h.mark, h.state = "", read
		return nil
	}
	if err := json.Unmarshal([]byte(text), &read); err != nil || read.Shards == nil {
		return errors.Join(errors.New("it is damaged; stop the proxies and delete its row"), err)
	}
	for i, s := range read.Shards[:min(len(read.Shards), len(h.since))] {
		if i >= len(h.state.Shards) || s.Epoch != h.state.Shards[i].Epoch {
			h.since[i] = now()
		}
	}
	if mark != h.mark {
		h.doubted = now() // any change shows that the record is in use
	}
	h.mark, h.state = mark, read
	h.publish(h.visible(), asked+recordLease, asked+recordLease)
	return nil
}

// doWithout makes the view of a record that is not installed.
func (h *helm) doWithout(asked instant) error {
	if h.deployment.Kind != topology.Single {
		return fmt.Errorf("on Sentinel and Cluster a deposed master goes on answering, and %w", ErrNoRecord)
	}
	if !h.absent {
		if h.view.Load() != nil { // it has been uninstalled, perhaps while writes went unfenced
			for _, r := range h.remotes {
				r.oweAll()
			}
		}
		h.mark, h.state, h.absent = "", newState(topology.Single, on, h.seats(), nil), true
	}
	h.publish(h.state, asked+recordLease, asked+recordLease)
	return nil
}

// foreign reports whether the record is about another kind of Redis than this proxy's.
func (h *helm) foreign() bool {
	return h.state.Kind != h.deployment.Kind || len(h.state.Shards) != len(h.remotes)
}

// visible is the record's state, unless this proxy cannot act on that.
func (h *helm) visible() state {
	switch {
	case h.foreign():
		return newState(h.deployment.Kind, moving, make([]seat, len(h.remotes)), nil)
	case !h.state.houses(h.home):
		return h.state.housing(h.home)
	}
	return h.state
}

// decide returns what the record should say now.
func (h *helm) decide() state {
	next, seats := h.state, h.seats()
	overruled := next.Doubted && now()-h.doubted > doubtLife
	switch {
	case h.mark == "" && h.view.Load() == nil: // nobody holds a lease yet
		for _, r := range h.remotes {
			r.owed = debt{all: true, since: now()} // an earlier record may have been off; no remote is running yet
		}
		return newState(h.deployment.Kind, on, seats, h.home)
	case h.mark == "" && !h.view.Load().recorded: // it has just been installed, and every write so far was fenced
		return newState(h.deployment.Kind, on, seats, h.home)
	case h.mark == "", h.foreign() && overruled:
		return newState(h.deployment.Kind, moving, seats, h.home)
	case h.foreign():
		next.Doubted = true
		return next
	case !next.houses(h.home):
		return next.housing(h.home)
	}

	next.Shards = slices.Clone(next.Shards)
	v, dissent := h.view.Load(), false
	for i, s := range next.Shards {
		shard := &v.shards[i]
		step := s.next(sighting{now() - h.since[i], seats[i], shard.session() != nil, shard.cutOff.Load() > 0}, overruled)
		// What was cached before, or by a writer without a fence in between, must go first.
		if step.Phase != on || s.Phase == on || shard.try(shard.raiseEpoch) == nil {
			next.Shards[i] = step
		}
		dissent = dissent || step.outranks(seats[i])
	}
	if h.found.Load() != nil {
		next.Doubted = dissent
	}
	return next
}

// publish replaces the view.
func (h *helm) publish(s state, until, excused instant) {
	v := &view{recorded: !h.absent, home: map[string]bool{}, until: until, excused: excused, replaced: make(chan struct{})}
	for _, table := range s.Home {
		v.home[table] = true
	}
	old, outdated := h.view.Load(), false
	for i, r := range h.remotes {
		is := s.Shards[i]
		v.shards = append(v.shards, shard{r, is, v})
		if old == nil {
			continue
		}
		if was := old.shards[i]; is.Epoch != was.Epoch && (is.Phase == on || was.Phase == on) {
			outdated = true
			r.log.Info("the epoch record has changed", "phase", is.Phase, "master", is.Master)
		}
	}
	if outdated {
		h.cache.dropAll()
	}
	h.view.Store(v)
	if outdated {
		h.cache.dropAll() // again, for reads that still had the old view
	}
	for _, shard := range v.shards {
		if s := shard.current.Load(); s != nil && s.master != shard.Master {
			shard.fail(s, errDeposed)
		}
	}
	if old != nil {
		close(old.replaced)
	}
}
