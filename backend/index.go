package backend

import (
	"context"
	"crypto/rand"
	"fmt"
	random "math/rand/v2"
	"slices"
	"time"

	"github.com/throughline/throughline/backend/behind"
	"github.com/throughline/throughline/backend/cache"
	"github.com/throughline/throughline/schema"
)

// An index is a unique index of a mapped table, with the sources of its cache entries.
type index struct {
	naming
	store   *Store
	primary *index
	cached  *cache.Table
	view    *schema.Mapping // of whole rows by this index

	rows, aliases, versions *cache.Source
	uncached                *cache.Source
}

func addIndexes(indexes map[*schema.Index]*index, s *Store, t *schema.Table) {
	for _, si := range t.Indexes() {
		x := &index{naming: newNaming(si), store: s}
		x.view = &schema.Mapping{Pattern: t.ID(), Table: t, Index: si, Columns: t.Columns, Insert: true, OnDelete: schema.DeleteRow}
		indexes[si] = x
		x.primary = indexes[t.Primary]
	}
}

func (s *Store) addTable(t *schema.Table) {
	s.byID[t.ID()] = t
	cached := s.cache.Table(t.ID(), cache.TableOptions{
		Layout: layout(t), MaxStaleness: t.MaxStaleness, OnlyProxies: t.OnlyProxies,
		StaleFor: t.StaleFor, Strong: t.Consistency == schema.Strong,
		Eventual: skipsFence(t), Queued: t.Write == schema.Behind, Dependents: wideNames(t),
		Unpin: func(pin string) (string, bool) {
			row, whole := behind.Pin(pin).Over(t, "")
			return string(row), whole && t.Viewer == "" // a pin does not tell who may see it
		},
	})
	var keptIn *cache.Table
	if t.Cache {
		keptIn = cached
	}
	// A policy on rows may read other tables, or the clock.
	basis := cache.Basis{Tables: []*cache.Table{cached}, Opaque: t.Viewer != ""}
	addIndexes(s.indexes, s, t)
	s.addGroups(t, cached)
	for _, si := range t.Indexes() {
		x := s.indexes[si]
		x.cached = cached
		x.rows = s.cache.Source(cache.SourceOptions{Table: keptIn, Load: x.loadRows, Basis: basis})
		x.aliases = s.cache.Source(cache.SourceOptions{Table: keptIn, Load: x.loadAliases, Basis: basis})
		x.versions = s.cache.Source(cache.SourceOptions{Table: cached, Load: x.newVersions})
		x.uncached = s.cache.Source(cache.SourceOptions{Load: x.loadAnySpelling})
	}
}

// key makes a key of the Store's own.
func (x *index) key(id schema.Row) schema.Key { return schema.Key{Mapping: x.view, ID: []byte(id)} }

// layout describes what a cached row of t holds, and for how long.
func layout(t *schema.Table) string {
	text := fmt.Appendln(nil, aliasFormat, t.TTL, t.MissingTTL, t.StaleFor, t.Viewer)
	for _, c := range t.Columns {
		text = fmt.Appendf(text, "%q %q %t\n", c.Name, c.Type, c.Hidden)
	}
	return string(text)
}

// first returns the source of the entry that a client's key leads to first.
func (x *index) first() *cache.Source {
	if x.direct {
		return x.rows
	}
	return x.aliases
}

func (x *index) entry(key schema.Row) *cache.Entry {
	return &cache.Entry{Source: x.first(), Name: x.name(key), Key: key}
}

func (x *index) rowEntry(primary schema.Row) *cache.Entry {
	return &cache.Entry{Source: x.primary.rows, Name: x.rowName(primary), Key: primary}
}

func (x *index) versionEntry() *cache.Entry {
	return &cache.Entry{Source: x.versions, Name: x.versionName}
}

// An alias is a row of three values: the primary key and this index's key as
// stored or, if it points nowhere, NULL, the key as asked for and the index's version.
type alias schema.Row

const aliasFormat = 2

func (a alias) primary() schema.Row { return schema.Row(schema.Row(a).At(0).Text) }
func (a alias) key() schema.Row     { return schema.Row(schema.Row(a).At(1).Text) }
func (a alias) version() string     { return schema.Row(a).At(2).Text }

// holds reports whether row has exactly this key.
func (x *index) holds(row, key schema.Row) bool {
	for i, c := range x.Columns {
		if row.At(c.Pos) != key.At(i) {
			return false
		}
	}
	return true
}

// load runs one query and sets each entry to what value makes of its row.
func (x *index) load(ctx context.Context, entries []*cache.Entry, value func(key, row schema.Row) schema.Row) error {
	keys := make([]schema.Row, len(entries))
	for i, e := range entries {
		keys[i] = e.Key
	}
	x.store.queried.Add(1)
	rows, err := x.store.db.Load(ctx, x.Index, keys)
	if err != nil {
		return err
	}
	for i, e := range entries {
		row := rows[i]
		if e.Pin != "" && x.Table.Viewer == "" { // of a proxy that exposes fewer columns
			row, _ = behind.Pin(e.Pin).Over(x.Table, row)
		}
		e.Value, e.Life = string(value(e.Key, row)), life(x.Table, row)
	}
	return nil
}

func life(t *schema.Table, row schema.Row) time.Duration {
	if !row.Exists() {
		return vary(t.MissingTTL)
	}
	return vary(t.TTL)
}

// vary keeps entries that were loaded together from expiring together.
func vary(most time.Duration) time.Duration {
	return most - time.Duration(random.Float64()*float64(most/10))
}

func (x *index) loadRows(ctx context.Context, entries []*cache.Entry) error {
	return x.load(ctx, entries, func(key, row schema.Row) schema.Row {
		if !x.exact && !x.holds(row, key) {
			return "" // writers fence this row under its own spelling only
		}
		return x.exposed(row)
	})
}

func (x *index) loadAnySpelling(ctx context.Context, entries []*cache.Entry) error {
	return x.load(ctx, entries, func(_, row schema.Row) schema.Row { return x.exposed(row) })
}

func (x *index) loadAliases(ctx context.Context, entries []*cache.Entry) error {
	version := x.versionEntry()
	if !x.exact {
		deadline, _ := ctx.Deadline()
		if x.store.cache.Read([]*cache.Entry{version}, deadline); version.Err != nil {
			return version.Err
		}
	}
	return x.load(ctx, entries, func(key, row schema.Row) schema.Row {
		if !row.Exists() {
			return schema.NewRow(schema.Null, schema.ValueOf(string(key)), schema.ValueOf(version.Value))
		}
		return schema.NewRow(schema.ValueOf(string(x.primary.Key(row))), schema.ValueOf(string(x.Key(row))))
	})
}

func (x *index) newVersions(_ context.Context, entries []*cache.Entry) error {
	for _, e := range entries {
		e.Value, e.Life = rand.Text(), max(x.Table.TTL, x.Table.MissingTTL)
	}
	return nil
}

// exposed blanks the columns that must not reach Redis.
func (x *index) exposed(row schema.Row) schema.Row {
	if !row.Exists() || !slices.ContainsFunc(x.Table.Columns, func(c *schema.Column) bool { return c.Hidden }) {
		return row
	}
	values := row.AppendValues(make([]schema.Value, 0, len(x.Table.Columns)))
	for _, c := range x.Table.Columns {
		if c.Hidden {
			values[c.Pos] = schema.Null
		}
	}
	return schema.NewRow(values...)
}
