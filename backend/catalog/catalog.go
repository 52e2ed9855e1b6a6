// Package catalog owns the definitions of a database's tables, for those who go by
// the database and not by a mapping file: the feeds, their follower and the flusher.
// Each table has a version, so what one of them learns of a change holds for all.
package catalog

import (
	"context"
	"sync"

	"github.com/throughline/throughline/schema"
)

// A Version changes whenever a table's definition may have.
type Version uint64

// A Catalog is safe for concurrent use.
type Catalog struct {
	tables *Derived[*schema.Table]

	mu       sync.Mutex
	latest   Version
	all      Version // of the tables that are not in versions
	versions map[string]Version
}

// New returns a Catalog that knows nothing yet.
func New(source schema.Catalog) *Catalog {
	c := &Catalog{versions: map[string]Version{}}
	c.tables = Derive(c, source.Describe)
	return c
}

// Describe returns the table with this ID, or nil if there is none. Callers share
// the result, and must not change it.
func (c *Catalog) Describe(ctx context.Context, id string) (*schema.Table, error) {
	return c.tables.Get(ctx, id)
}

// Version returns the table's.
func (c *Catalog) Version(id string) Version {
	c.mu.Lock()
	defer c.mu.Unlock()
	return max(c.all, c.versions[id])
}

// Outdate says that a table's definition may have changed.
func (c *Catalog) Outdate(id string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.latest++
	c.versions[id] = c.latest
}

// OutdateAll says so of every table.
func (c *Catalog) OutdateAll() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.latest++
	c.all = c.latest
	clear(c.versions)
}

// A Derived keeps a T for each table, for as long as the table's Version stands.
type Derived[T any] struct {
	catalog *Catalog
	derive  func(ctx context.Context, id string) (T, error)

	mu   sync.Mutex
	kept map[string]versioned[T]
}

type versioned[T any] struct {
	value   T
	version Version
}

// Derive returns a Derived that calls derive for what it lacks. Failures are not kept.
func Derive[T any](c *Catalog, derive func(ctx context.Context, id string) (T, error)) *Derived[T] {
	return &Derived[T]{catalog: c, derive: derive, kept: map[string]versioned[T]{}}
}

// Get returns the table's T.
func (d *Derived[T]) Get(ctx context.Context, id string) (T, error) {
	version := d.catalog.Version(id) // first, so that a change meanwhile outdates the result
	d.mu.Lock()
	kept, ok := d.kept[id]
	d.mu.Unlock()
	if ok && kept.version == version {
		return kept.value, nil
	}
	value, err := d.derive(ctx, id)
	if err == nil {
		d.mu.Lock()
		d.kept[id] = versioned[T]{value, version}
		d.mu.Unlock()
	}
	return value, err
}
