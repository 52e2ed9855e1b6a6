package backend

import (
	"context"
	"errors"
	"time"

	"github.com/throughline/throughline/backend/cache"
	"github.com/throughline/throughline/backend/changes"
	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/schema"
)

// Follow keeps the cache in step with a feed until the Store closes. It must
// come before the Store is shared.
func (s *Store) Follow(feed changes.Feed) {
	meter := s.meter(feed)
	s.background.Go(func() { changes.Follow(s.closing, meter, s.newFollower().deliver, s.log) })
	if prover, ok := feed.(changes.Prover); ok {
		s.feedDue = time.Now().Add(feedPatience)
		s.background.Go(func() { s.keepVouching(prover) })
	}
}

// Deliver invalidates what events outdate, on every proxy.
func (s *Store) Deliver(events []changes.Event) error {
	if s.cache.Solo() {
		return cache.ErrSolo
	}
	return s.newFollower().deliver(events)
}

// Tables returns the mapped tables, which a feed may need to know.
func (s *Store) Tables() []*schema.Table { return s.tables }

func (s *Store) newFollower() *follower { return &follower{store: s, tables: map[string][]naming{}} }

// A follower turns events into invalidations. It goes by the catalog and not by
// the mappings, since it acts for proxies with other files too. Only
// collections are taken from its own; the cache's rosters cover the others.
type follower struct {
	store  *Store
	tables map[string][]naming // by ID, the primary index first; empty if rows have no name
}

func (f *follower) deliver(events []changes.Event) error {
	if len(events) == 0 {
		clear(f.tables) // another proxy may have seen DDL
	}
	outdated := map[string]bool{}
	for _, e := range events {
		switch {
		case e.Table == "":
			clear(f.tables)
			return f.store.cache.InvalidateAll()
		case e.Before == nil && e.After == nil:
			delete(f.tables, e.Table) // its definition may have changed
			outdated[e.Table] = true
		case !outdated[e.Table] && !addEntries(outdated, f.describe(e.Table), e):
			outdated[e.Table] = true
		case !outdated[e.Table]:
			for _, g := range f.store.groups[e.Table] {
				g.outdate(outdated, e.Before)
				g.outdate(outdated, e.After)
			}
		}
	}
	return f.store.cache.Invalidate(keysOf(outdated))
}

// describe returns nothing if it fails: the table then stands for its rows, and
// holds up no other.
func (f *follower) describe(id string) []naming {
	indexes, known := f.tables[id]
	if known {
		return indexes
	}
	ctx, cancel := context.WithTimeout(context.Background(), f.store.timeout) // a feed delivers while it hands over
	defer cancel()
	t, err := f.store.db.Describe(ctx, id)
	if err != nil && !errors.Is(err, database.ErrNoTransactions) {
		return nil
	}
	if t != nil && t.Primary != nil {
		for _, x := range t.Indexes() {
			indexes = append(indexes, newNaming(x))
		}
	}
	f.tables[id] = indexes
	return indexes
}

// addEntries adds what a change of one row outdates, and reports false if the
// event does not tell. The alias of a key that went away needs no invalidation:
// it is checked against its row.
func addEntries(outdated map[string]bool, indexes []naming, e changes.Event) bool {
	if len(indexes) == 0 {
		return false
	}
	for _, image := range []changes.Image{e.Before, e.After} {
		if image != nil {
			key, sure := keyIn(indexes[0].Index, image)
			if !sure {
				return false
			}
			outdated[indexes[0].rowName(key)] = true
		}
	}
	for _, x := range indexes {
		if x.direct || e.After == nil {
			continue
		}
		before, knewBefore := keyIn(x.Index, e.Before)
		switch after, sure := keyIn(x.Index, e.After); {
		case sure && (after == "" || knewBefore && after == before):
		case !x.exact:
			outdated[x.versionName] = true
		case sure:
			outdated[x.name(after)] = true
		default:
			return false
		}
	}
	return true
}

// keyIn returns the image's key in x, which is empty if it has a NULL.
func keyIn(x *schema.Index, image changes.Image) (key schema.Row, sure bool) {
	values := make([]schema.Value, len(x.Columns))
	for i, c := range x.Columns {
		v, present := image[c.Name]
		if !present || !v.Valid {
			return "", present
		}
		if c.Exact {
			var err error
			if v.Text, err = c.Canonical(v.Text); err != nil {
				return "", false
			}
		}
		values[i] = v
	}
	return schema.NewRow(values...), true
}
