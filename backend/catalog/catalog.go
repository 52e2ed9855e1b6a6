// Package catalog owns the definitions of a database's tables, for those who go by
// the database and not by a mapping file: the feeds, their follower and the flusher.
// Each table has a version, so what one of them learns of a change holds for all.
package catalog

import (
	"context"
	"errors"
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
	c.tables = Derive(c, func(ctx context.Context, id string) (*schema.Table, error) {
		t, err := source.Describe(ctx, id)
		if t == nil && err == nil {
			return nil, errAbsent
		}
		return t, err
	})
	return c
}

// errAbsent keeps an absence from being kept: nothing may announce a new table.
var errAbsent = errors.New("there is no such table")

// Describe returns the table with this ID, or nil if there is none. Callers share
// the result, and must not change it.
func (c *Catalog) Describe(ctx context.Context, id string) (*schema.Table, error) {
	t, err := c.tables.Get(ctx, id)
	if errors.Is(err, errAbsent) {
		return nil, nil
	}
	return t, err
}

// Version returns the table's.
func (c *Catalog) Version(id string) Version {
	c.mu.Lock()
	defer c.mu.Unlock()
	return max(c.all, c.versions[id])
}

// overall returns the version that only OutdateAll changes.
func (c *Catalog) overall() Version {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.all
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
