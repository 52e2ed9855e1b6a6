package backend

import (
	"context"
	"crypto/rand"
	"fmt"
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
//     group without columns. It is enlisted, for writers that lack the group.
//
// They are entries of the table, so whatever drops that drops them too.
type group struct {
	*schema.Group
	cache    *cache.Cache
	cached   *cache.Table
	versions *cache.Source

	wideName, keyPrefix string
}

// wideLife is long, since all keys of a group are reloaded when that version ends.
const wideLife = time.Hour

// wideName also stands for the columns that are read, which decide what a writer may skip.
func wideName(g *schema.Group) string {
	reads := fmt.Appendf(nil, "%t %q", g.Reads == nil, slices.Sorted(slices.Values(g.Reads)))
	return string(appendHashed(nil, cache.Prefix(g.Table.ID())+"w"+database.IndexName(&g.Index)+"\x00", reads))
}

func wideNames(t *schema.Table) (names []string) {
	for _, g := range t.Groups {
		names = append(names, wideName(g))
	}
	return names
}

func (s *Store) addGroups(t *schema.Table, cached *cache.Table) {
	for _, of := range t.Groups {
		keyPrefix := cache.Prefix(t.ID()) + "g" + database.IndexName(&of.Index) + "\x00"
		g := &group{Group: of, cache: s.cache, cached: cached, wideName: wideName(of), keyPrefix: keyPrefix}
		g.versions = s.cache.Source(cache.SourceOptions{Table: cached, Load: g.newVersions})
		s.groups[t.ID()] = append(s.groups[t.ID()], g)
	}
}

// newVersions makes them outlast the collections that are loaded under them.
func (g *group) newVersions(_ context.Context, entries []*cache.Entry) error {
	for _, e := range entries {
		e.Value, e.Life = rand.Text(), 2*g.Table.TTL
		if e.Name != g.wideName || e.Unkept {
			continue
		}
		e.Life += wideLife
		if g.cache.Enlist(e.Name, e.Life+g.Table.StaleFor) != nil {
			e.Life, e.Unkept = 0, true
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
