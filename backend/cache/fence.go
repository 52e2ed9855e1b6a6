package cache

import (
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/throughline/throughline/backend/batch"
)

// A Fence keeps entries and tables out of every cache while a write commits.
// A write goes Raise, commit, Lift. It is for one goroutine.
type Fence struct {
	cache  *Cache
	names  []string
	token  string   // empty for an eviction, which has no fence to remove
	epochs []string // by shard, the one it was raised in; empty if it was not

	raised   instant
	allowed  instant // until when the epoch record lets its commit be sent
	overPins bool
	foreign  bool                   // its names were chosen under another mapping file, perhaps
	fresh    map[string]replacement // for the first names
}

// ErrStalled means that a fence has stood for too long to commit behind it.
var ErrStalled = errors.New("the proxy stalled before the commit")

// ErrPinned means that a row has queued writes, which a direct one must not overtake.
var ErrPinned = errors.New("the row has queued writes that are not in the database yet")

// Raise fences the named entries and tables, and returns when no proxy serves a
// copy of them. Even if it fails, the Fence must be lifted or abandoned once the
// write is over. It fails with ErrPinned unless the write is a queued one. After
// a Premature the write must not commit; after other errors it may, unfenced.
func (c *Cache) Raise(names []string, queued bool) (*Fence, error) {
	f := &Fence{cache: c, names: names, token: newToken(), raised: now(), allowed: math.MaxInt64, overPins: queued}
	err := c.shared.fence(f)
	// Only now: a read that asked Redis before the fence holds an older ticket.
	c.drop(f.names)
	return f, err
}

// Check must come last before the commit. It fails if the process has stalled for
// so long that the fence, or the lease on the epoch record, might not cover it.
func (f *Fence) Check() error {
	if at := now(); at-f.raised > fenceLife-commitLife {
		return ErrStalled
	} else if at >= f.allowed {
		return &Premature{}
	}
	return nil
}

type replacement struct {
	stored string
	life   int64
}

// Refresh has Lift store the entries, which are among the fenced ones, where
// nothing else has touched their fence. It must come before the commit, so that
// a flush of their table after it counts.
func (f *Fence) Refresh(entries []*Entry) {
	type onShard struct {
		table *Table
		place int
	}
	codecs := map[onShard]codec{}
	f.fresh = map[string]replacement{}
	for _, e := range entries {
		at := onShard{e.Source.table, f.cache.place([]byte(e.Name))}
		c, asked := codecs[at]
		if !asked {
			c = f.cache.shared.codec(at.table, at.place)
			codecs[at] = c
		}
		if e.loaded = now(); c.header != "" && e.Life >= time.Millisecond {
			stored, life := c.encode(e)
			f.fresh[e.Name] = replacement{stored, life}
		}
	}
	f.names = slices.Concat(slices.Collect(maps.Keys(f.fresh)), slices.DeleteFunc(f.names, func(name string) bool { return f.fresh[name].life > 0 }))
}

// Extend gives a fence that still stands a new life.
func (f *Fence) Extend() { f.cache.shared.extend(f) }

// Lift invalidates the entries and removes the fence. When it returns nil, no
// proxy serves what it cached before the call. Otherwise that is made up for as
// soon as this proxy reaches Redis again, or at once by awaiting a Premature.
func (f *Fence) Lift() error {
	intact, err := f.invalidate()
	for deadline := time.Now().Add(CoverLimit); ; intact, err = f.invalidate() {
		if p, ok := errors.AsType[*Premature](err); !ok || p.Unfenced() || !f.cache.Await(p, deadline) {
			break
		}
	}
	if err == nil && !intact && len(f.names) > 0 {
		// Someone may have cached the old value meanwhile, and has only now been told.
		time.Sleep(leaseWait)
	}
	return err
}

func (f *Fence) invalidate() (intact bool, err error) {
	intact, err = f.cache.shared.invalidate(f, true)
	f.cache.drop(f.names)
	return intact, err
}

// Doubt keeps Lift from storing rows that may never have been committed.
func (f *Fence) Doubt() { f.fresh = nil }

// Abandon removes the fence of a write that changed nothing.
func (f *Fence) Abandon() {
	f.Doubt()
	_, _ = f.cache.shared.invalidate(f, false) // otherwise it expires
}

// Invalidate drops entries and tables, and leaves fences standing. Unlike Evict,
// it does not wait for other proxies to hear of it, nor make up for a failure.
func (c *Cache) Invalidate(names []string) error {
	_, err := c.shared.invalidate(&Fence{cache: c, names: names}, false)
	c.drop(names)
	return err
}

// InvalidateAll is Invalidate for every table, also those that only other proxies know.
func (c *Cache) InvalidateAll() error {
	err := c.shared.invalidateAll()
	c.dropAll()
	return err
}

type eviction struct {
	names []string
	err   error
}

// Evict drops entries and tables from every cache, as Lift does. It leaves
// fences standing.
func (c *Cache) Evict(names []string) error {
	e := &eviction{names: names}
	if err := c.evictions.Do(e, batch.Terms{Size: len(names)}); err != nil {
		return err
	}
	return e.err
}

func (c *Cache) evict(_ context.Context, evictions []*eviction) {
	f := &Fence{cache: c}
	for _, e := range evictions {
		f.names = append(f.names, e.names...)
	}
	err := f.Lift()
	for _, e := range evictions {
		e.err = err
	}
}
