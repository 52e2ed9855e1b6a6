package cache

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/throughline/throughline/backend/batch"
	"github.com/throughline/throughline/backend/topology"
)

// tier is the Redis tier. It sends each entry's calls to its shard, of which
// only a cluster has several, as far as the current view allows them.
type tier struct {
	cache      *Cache
	deployment *topology.Deployment
	record     Record
	home       []string // the tables that this proxy needs beside the queue
	log        *slog.Logger
	remotes    []*remote
	fetches    batch.Queue[[]*Entry]

	view  atomic.Pointer[view]
	found atomic.Pointer[[]seat] // nil while the deployment names no masters
	woken chan struct{}

	stop    context.CancelFunc
	running sync.WaitGroup
}

func openTier(o Options, c *Cache) (*tier, error) {
	d, err := topology.Parse(o.Redis)
	if err != nil {
		return nil, fmt.Errorf("redis: %w", err)
	}
	t := &tier{cache: c, deployment: d, record: cmp.Or[Record](o.Record, noRecord{}), log: o.Log, woken: make(chan struct{}, 1)}
	t.fetches = batch.Queue[[]*Entry]{Run: t.fetchAll, MaxSize: maxBatch, Patience: 3 * time.Millisecond, Lanes: 4}
	tags := []string{""}
	if d.Kind == topology.Cluster {
		tags, t.home = hashTags(), o.Queued
	}
	for i, tag := range tags {
		t.remotes = append(t.remotes, newRemote(t, i, keyPrefix+digest(o.Database)+":"+tag))
	}
	ctx, stop := context.WithCancel(context.Background())
	t.stop = stop
	if err := t.startSteering(ctx); err != nil {
		t.close()
		return nil, err
	}
	for _, r := range t.remotes {
		t.running.Go(func() { r.stayConnected(ctx) })
	}
	for _, r := range t.remotes {
		r.reachable()
	}
	return t, nil
}

func (t *tier) close() {
	t.stop()
	t.running.Wait()
	t.deployment.Close()
	if slices.ContainsFunc(t.remotes, (*remote).inDebt) && !t.view.Load().recorded {
		t.log.Warn("closing with writes that Redis has not heard of; unless this is a reload, run CACHE FLUSH once it is back")
	}
}

// place returns the number of an entry's shard. As a method of shared it would move name to the heap.
func (c *Cache) place(name []byte) int {
	if t, ok := c.shared.(*tier); ok {
		return t.view.Load().shardOf(name).number
	}
	return 0
}

func (t *tier) leasedUntil(table *Table, place int) instant {
	h := &t.view.Load().shards[place]
	if s := h.session(); s != nil {
		return min(instant(s.until.Load()), h.servesUntil(table))
	}
	return 0
}

func (t *tier) renewSoon(place int) { t.remotes[place].renewSoon() }

func (t *tier) renew(table *Table, place int) {
	if h := &t.view.Load().shards[place]; now() < h.servesUntil(table) {
		h.renew()
	}
}

func (t *tier) catchUp() {
	v := t.view.Load()
	each(v, spread(v, []string{""}, itself), func(h *shard, _ []string) error {
		h.renew()
		return nil
	})
}

func (t *tier) fetch(entries []*Entry) {
	for part := range slices.Chunk(entries, maxBatch) {
		_ = t.fetches.Do(part, batch.Terms{Size: len(part)}) // without a deadline it cannot time out
	}
}

// eachEntry calls do for the shards of the entries. A proxy that has stalled
// reads the record first, rather than send all its reads to the database.
func (t *tier) eachEntry(entries []*Entry, do func(*shard, []*Entry)) {
	v := t.view.Load()
	if now() >= v.excused {
		v, _ = t.awaitView(time.Now().Add(recordTimeout), func(v *view) bool { return now() < v.excused })
	}
	if len(v.shards) == 1 {
		do(&v.shards[0], entries)
		return
	}
	each(v, spread(v, entries, entryName), func(h *shard, part []*Entry) error {
		do(h, part)
		return nil
	})
}

func (t *tier) fetchAll(_ context.Context, requests [][]*Entry) {
	t.eachEntry(slices.Concat(requests...), (*shard).fetch)
}

func (t *tier) lease(table *Table, entries []*Entry) {
	t.eachEntry(entries, func(h *shard, part []*Entry) { h.lease(table, part) })
}

func (t *tier) fill(entries []*Entry) { t.eachEntry(entries, (*shard).fill) }

func (t *tier) claim(entries []*Entry) (mine []*Entry) {
	var mu sync.Mutex
	t.eachEntry(entries, func(h *shard, part []*Entry) {
		claimed := h.claim(part)
		mu.Lock()
		defer mu.Unlock()
		mine = append(mine, claimed...)
	})
	return mine
}

func (t *tier) codec(table *Table, place int) codec {
	return t.view.Load().shards[place].lease(table, nil)
}

// switching reports whether readers may be using other masters than v's for these parts.
func switching(v *view, parts [][]string, leased instant) bool {
	for i, part := range parts {
		if len(part) > 0 && (v.shards[i].Phase == moving || now() >= leased) {
			return true
		}
	}
	return false
}

func (t *tier) fence(f *Fence) error {
	v := t.view.Load()
	parts := spread(v, f.names, itself)
	if switching(v, parts, v.until) {
		f.names = nil // there is nothing to abandon
		return &Premature{}
	}
	f.epochs = make([]string, len(parts))
	if len(f.names) > 0 {
		f.allowed = v.until
	}
	found := make([][]string, len(parts))
	raise := func(h *shard, names []string) (err error) {
		found[h.number], err = h.fence(f, names)
		return err
	}
	errs := each(v, parts, raise)
	strangers := slices.DeleteFunc(missing(found, nil), func(name string) bool { return slices.Contains(f.names, name) })
	if len(strangers) > 0 && slices.Contains(errs, nil) {
		if parts = spread(v, strangers, itself); switching(v, parts, v.until) {
			return &Premature{}
		}
		f.names = append(f.names, strangers...)
		for i, err := range each(v, parts, raise) {
			errs[i] = cmp.Or(errs[i], err)
		}
	}
	return t.judge(v, errs)
}

func (t *tier) extend(f *Fence) {
	v := t.view.Load()
	each(v, spread(v, f.names, itself), func(h *shard, names []string) error {
		h.extend(f, names)
		return nil
	})
}

func (t *tier) invalidate(f *Fence, owe bool) (intact bool, err error) {
	v := t.view.Load()
	parts := spread(v, f.names, itself)
	found := make([][]string, len(parts))
	var broken atomic.Bool
	errs := each(v, parts, func(h *shard, names []string) error {
		o, err := h.invalidate(f, names)
		if err != nil && owe {
			h.owe(names, err)
		}
		if o.broken {
			broken.Store(true)
		}
		found[h.number] = o.strangers
		return err
	})
	err = t.judge(v, errs)
	if strangers := missing(found, f.names); len(strangers) > 0 && slices.Contains(errs, nil) {
		broken.Store(true)
		err = gravest(t.invalidateStrangers(strangers, owe), err)
	}
	intact, leased := !broken.Load(), v.excused
	if f.token != "" {
		leased = v.until
	}
	// Nobody can have cached elsewhere before a commit that was in time.
	if inTime := intact && now()-commitLife < f.allowed; err == nil && !inTime && switching(v, parts, leased) {
		err = &Premature{}
	}
	return intact, err
}

func (t *tier) invalidateAll() error {
	v := t.view.Load()
	parts := spread(v, []string{""}, itself)
	if switching(v, parts, v.excused) {
		return errSwitching
	}
	return firstOf(each(v, parts, func(h *shard, _ []string) error { return h.insist(h.raiseEpoch) }))
}

func (t *tier) await(p *Premature, deadline time.Time) bool {
	for _, i := range p.cutOff {
		t.remotes[i].cutOff.Add(1)
		defer t.remotes[i].cutOff.Add(-1)
	}
	called := now()
	_, ok := t.awaitView(deadline, func(v *view) bool {
		return v.until-recordLease >= called && !slices.ContainsFunc(v.shards, func(h shard) bool {
			return p.cutOff == nil && h.Phase == moving || h.Phase != off && slices.Contains(p.cutOff, h.number)
		})
	})
	return ok
}

// awaitView returns the first view that is good, or else the last one.
func (t *tier) awaitView(deadline time.Time, good func(*view) bool) (*view, bool) {
	timeout := time.NewTimer(time.Until(deadline))
	defer timeout.Stop()
	for t.wake(); ; {
		v := t.view.Load()
		if good(v) {
			return v, true
		}
		select {
		case <-v.replaced:
		case <-timeout.C:
			return v, false
		}
	}
}

// reachable is true if any shard is, as a write may need no other.
func (t *tier) reachable() bool {
	return slices.ContainsFunc(t.remotes, (*remote).connected) || slices.ContainsFunc(t.remotes, (*remote).reachable)
}

func (t *tier) status() Status {
	status := Up
	for _, h := range t.view.Load().shards {
		if !h.connected() {
			return Down
		} else if now() >= h.servesUntil(&Table{}) {
			status = Paused
		}
	}
	return status
}

// CoverLimit is a deadline for Await after a commit, enough to turn the cache off.
const CoverLimit = 2 * recordWait

// Await waits, if err is a Premature, and reports whether its write may be tried again.
func (c *Cache) Await(err error, deadline time.Time) bool {
	p, ok := errors.AsType[*Premature](err)
	return ok && !p.unrecorded && c.shared.(*tier).await(p, deadline)
}
