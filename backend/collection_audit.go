package backend

import (
	"context"
	"strings"

	"github.com/throughline/throughline/backend/cache"
)

// collectionOf returns the collection that an entry is a key of, or nil.
func (s *Store) collectionOf(name string) *collection {
	for _, c := range s.collections {
		if strings.HasPrefix(name, c.prefix) {
			return c
		}
	}
	return nil
}

// compare judges a stored key, unless no read would serve it.
func (c *collection) compare(ctx context.Context, v *verdict) error {
	stored := snapshot(v.Value)
	e := c.entry(nil, stored.key())
	if e.Name != v.Name {
		v.problem = damaged
		return nil
	}
	var names []string
	current := c.versionsOf(e.Key, &entrySet{}, nil)
	for _, version := range current {
		names = append(names, version.Name)
	}
	inspected, err := c.store.cache.Inspect(names)
	if err != nil {
		return err
	}
	for i, version := range inspected {
		current[i].Value = version.Value
	}
	if !stored.holds(current.stamp()) {
		v.Condition = cache.Idle
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, c.store.timeout)
	defer cancel()
	if err := c.query(ctx, e, ""); err != nil {
		return err
	}
	v.columns, v.key = c.mapping.Index.Columns, e.Key
	if actual := snapshot(e.Value); actual.members() != stored.members() || actual.exceeds() != stored.exceeds() {
		v.problem = "the members of " + c.mapping.Pattern + " differ from the database"
	}
	return nil
}
