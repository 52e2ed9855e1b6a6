package cache

import (
	"maps"
	"slices"
)

// Inherit takes on the invalidations that another Cache of this process owes Redis.
func (c *Cache) Inherit(old *Cache) {
	from, ok := old.shared.(*tier)
	if !ok {
		return
	}
	for i, r := range from.remotes {
		r.mu.Lock()
		names, all, since := slices.Collect(maps.Keys(r.owed.names)), r.owed.all, r.owed.since
		r.mu.Unlock()
		if heir := c.shared.(*tier).remotes[i]; all || len(names) > 0 {
			heir.mu.Lock()
			heir.owed.add(names)
			heir.owed.all, heir.owed.since = heir.owed.all || all, since
			heir.mu.Unlock()
			heir.owe(nil, ErrAway) // only a new session pays
		}
	}
}

// Adopt makes the standing fence of another Cache of this process one of c's.
func (c *Cache) Adopt(f *Fence) {
	f.cache, f.foreign = c, true
	if s, ok := c.shared.(*solo); ok { // in Redis it stands anyway
		s.count(f, +1)
	}
}
