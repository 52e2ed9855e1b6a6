package cache

import (
	"maps"
	"slices"
	"time"
)

// Inherit takes on what another Cache of this process has left undone: the
// invalidations that it owes Redis or, on a single node, its standing fences,
// which in Redis would outlive it.
func (c *Cache) Inherit(old *Cache) {
	switch from := old.shared.(type) {
	case *solo:
		from.mu.Lock()
		names := slices.Collect(maps.Keys(from.fences))
		from.mu.Unlock()
		if len(names) > 0 {
			fence, _ := c.Raise(names, false) // only Redis can fail
			time.AfterFunc(fenceLife, func() { _ = fence.Lift() })
		}
	case *tier:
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
}
