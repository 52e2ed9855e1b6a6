package backend

import (
	"context"
	"crypto/rand"
	"slices"
	"time"

	"github.com/throughline/throughline/backend/cache"
	"github.com/throughline/throughline/backend/changes"
	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/schema"
)

// A group has the versions of a table's rows as collections divide them. A version
// is a random value, which writers fence and feeds invalidate as they do a row:
//
//   - One for each key, such as one playlist's tracks.
//   - A wide one, for changes whose key is not known. It is the only one of a
//     group without columns.
//
// They are entries of the table, so whatever drops that drops them too.
type group struct {
	*schema.Group
	cached   *cache.Table
	versions *cache.Source

	wideName, keyPrefix string
}

// wideLife is long, since all keys of a group are reloaded when that version ends.
const wideLife = 24 * time.Hour

func (s *Store) addGroups(t *schema.Table, cached *cache.Table) {
	for _, of := range t.Groups {
		prefix, columns := cache.Prefix(t.ID()), database.IndexName(&of.Index)
		g := &group{Group: of, cached: cached, wideName: prefix + "w" + columns, keyPrefix: prefix + "g" + columns + "\x00"}
		g.versions = s.cache.Source(cached, g.newVersions)
		s.groups[t.ID()] = append(s.groups[t.ID()], g)
	}
}

// newVersions makes them outlast the collections that are loaded under them.
func (g *group) newVersions(_ context.Context, entries []*cache.Entry) error {
	for _, e := range entries {
		if e.Value, e.Life = rand.Text(), 2*g.Table.TTL; e.Name == g.wideName {
			e.Life += wideLife
		}
	}
	return nil
}

// outdate adds the version that a row belongs to, of which the image may lack values.
func (g *group) outdate(outdated map[string]bool, image changes.Image) {
	switch key, sure := keyIn(&g.Index, image); {
	case image == nil:
	case !sure || len(g.Columns) == 0:
		outdated[g.wideName] = true
	case key != "":
		outdated[string(appendHashed(nil, g.keyPrefix, []byte(key)))] = true
	}
}

// recordGroups notes the versions that a change of a row of t outdates. It goes by
// names, as the flusher's t is not the one that the groups were bound to.
func (tx *Tx) recordGroups(t *schema.Table, fields []schema.Field, before, after schema.Row) {
	groups := tx.store.groups[t.ID()]
	if groups == nil {
		return
	}
	old, current := imageOf(t, before), imageOf(t, after)
	touched := func(name string) bool {
		return old[name] != current[name] || slices.ContainsFunc(fields, func(f schema.Field) bool { return f.Column.Name == name })
	}
	for _, g := range groups {
		if t.Deferred { // the row may yet move to any key
			tx.outdated[g.wideName] = true
		} else if old == nil || current == nil || t.Triggers || g.Reads == nil || slices.ContainsFunc(g.Reads, touched) {
			g.outdate(tx.outdated, old)
			g.outdate(tx.outdated, current)
		}
	}
}

func imageOf(t *schema.Table, row schema.Row) changes.Image {
	if !row.Exists() {
		return nil
	}
	image := make(changes.Image, len(t.Columns))
	for i, v := range row.AppendValues(nil) {
		image[t.Columns[i].Name] = v
	}
	return image
}

// outdateNewGroups drops the collections whose members old has written without
// knowing of them. Once the last proxy has reloaded, none of those is left.
func (s *Store) outdateNewGroups(old *Store) {
	var names []string
	for id, groups := range s.groups {
		for _, g := range groups {
			if !slices.ContainsFunc(old.groups[id], func(o *group) bool { return o.wideName == g.wideName && slices.Equal(o.Reads, g.Reads) }) {
				names = append(names, g.wideName)
			}
		}
	}
	if names != nil {
		_ = s.cache.Evict(names) // the cache makes up for a failure
	}
}
