package database

import (
	"slices"
	"strings"

	"github.com/throughline/throughline/schema"
)

// AddIndex gives t a unique index over the named columns, unless it has one
// over the same set already, in which case it returns nil. The first index of
// NOT NULL columns becomes Primary, so the primary key must be added first.
func AddIndex(t *schema.Table, names []string) *schema.Index {
	index := &schema.Index{Table: t}
	for _, name := range names {
		at := slices.IndexFunc(t.Columns, func(c *schema.Column) bool { return c.Name == name })
		if at < 0 {
			return nil
		}
		if !slices.Contains(index.Columns, t.Columns[at]) {
			index.Columns = append(index.Columns, t.Columns[at])
		}
	}
	for _, other := range t.Indexes() {
		if len(other.Columns) == len(index.Columns) && covers(other.Columns, index) {
			return nil
		}
	}
	if t.Primary == nil && !slices.ContainsFunc(index.Columns, func(c *schema.Column) bool { return c.Nullable }) {
		t.Primary = index
	} else {
		t.Unique = append(t.Unique, index)
	}
	return index
}

func covers(columns []*schema.Column, index *schema.Index) bool {
	return !slices.ContainsFunc(index.Columns, func(c *schema.Column) bool { return !slices.Contains(columns, c) })
}

// A ForeignKey ties the table with the ID Child to the one with the ID Parent.
type ForeignKey struct {
	Name               string // tells it from Child's others, where that is needed
	Parent, Child      string
	Columns            []string // of Parent
	OnDelete, OnUpdate bool     // whether that changes Child
}

// Acts reports whether any change of Parent changes Child.
func (k ForeignKey) Acts() bool { return k.OnDelete || k.OnUpdate }

// Cascades returns the cascades that start at the table with this ID, given all
// foreign keys. Past the first step it follows every action, which may name too
// many tables but never too few.
func Cascades(id string, keys []ForeignKey) []schema.Cascade {
	children := map[string][]string{}
	for _, k := range keys {
		if k.Acts() {
			children[k.Parent] = append(children[k.Parent], k.Child)
		}
	}
	var cascades []schema.Cascade
	for _, k := range keys {
		if k.Parent != id || !k.Acts() {
			continue
		}
		c := schema.Cascade{OnDelete: k.OnDelete, Tables: []string{k.Child}}
		if k.OnUpdate {
			c.OnUpdate = k.Columns
		}
		for i := 0; i < len(c.Tables); i++ {
			for _, child := range children[c.Tables[i]] {
				if !slices.Contains(c.Tables, child) {
					c.Tables = append(c.Tables, child)
				}
			}
		}
		cascades = append(cascades, c)
	}
	return cascades
}

// IndexName tells index from the others of its table.
func IndexName(index *schema.Index) string { return strings.Join(Names(index.Columns), "\x00") }
