package schema

import (
	"cmp"
	"context"
	"slices"
	"strings"
)

// bindCollection returns e's mapping, which is incomplete if it reports a mistake.
func (r *report) bindCollection(e *entry, tables map[string]*Table) *Mapping {
	c, t := e.Collection, tables[e.table]
	m := &Mapping{
		Pattern: e.pattern.text, segments: e.pattern.segments, Table: t, Index: &Index{Table: t}, Collection: &c,
		ReadOnly: true, OnDelete: e.onDelete, Expires: ExpiresDeny,
	}
	for _, name := range e.tables() {
		if of := tables[name.text]; of == nil || !r.hasPrimary(of, name.line) {
			return m
		}
	}
	own, dependsOn := dependencyEntry{table: word{e.table, e.lines["table"]}}, e.dependsOn
	for _, name := range e.pattern.columns() {
		c.Parameters = append(c.Parameters, Parameter{Name: name, Column: &Column{Name: name, Type: "text"}})
		if c.Query == "" {
			own.columns = append(own.columns, word{name, e.lines["key"]})
		}
	}
	if !slices.ContainsFunc(dependsOn, func(d dependencyEntry) bool { return tables[d.table.text] == t }) {
		own.placeholders = own.columns
		dependsOn = append([]dependencyEntry{own}, dependsOn...)
	}
	var reads []string
	if c.Query == "" {
		reads = r.bindMembers(e, m)
	}
	for _, d := range dependsOn {
		r.depend(&c, d, tables[d.table.text], reads)
	}
	for _, p := range c.Parameters {
		m.Index.Columns = append(m.Index.Columns, p.Column)
	}
	return m
}

// bindMembers finds the columns of a collection without a query, and returns their names.
func (r *report) bindMembers(e *entry, m *Mapping) (reads []string) {
	c, t := m.Collection, m.Table
	find := func(name word) *Column {
		reads = append(reads, name.text)
		return r.column(t, name)
	}
	c.Selected = []*Column{find(e.member())}
	if c.Type == SortedSet {
		score := find(word{c.Score, e.lines["score"]})
		if score != nil && !canScore(score) {
			r.add(e.lines["score"], "score needs a column of numbers or timestamps, and %q is %s; name another, or compute it in a query", score.Name, score.Type)
		}
		c.Selected = append(c.Selected, score)
	}
	if c.Type == List {
		for _, term := range e.orderBy {
			suffix := direction.FindString(term.text)
			term.text = strings.TrimSuffix(term.text, suffix)
			c.Order = append(c.Order, Order{find(term), strings.EqualFold(strings.TrimSpace(suffix), "desc")})
		}
		for _, column := range t.Primary.Columns {
			c.Order = append(c.Order, Order{Column: column})
		}
	}
	return reads
}

func canScore(c *Column) bool { return slices.Contains([]Kind{Int, Decimal, Float, Time}, c.Kind) }

func (e *entry) member() word {
	return word{e.Member, cmp.Or(e.lines["list"], e.lines["set"], e.lines["sorted_set"])}
}

// depend adds a dependency on t to c, and gives untyped parameters their columns' types.
func (r *report) depend(c *Collection, d dependencyEntry, t *Table, reads []string) {
	held := map[*Column]int{}
	for i, name := range d.columns {
		column := r.column(t, name)
		if column == nil {
			continue
		}
		at := slices.IndexFunc(c.Parameters, func(p Parameter) bool { return p.Name == d.placeholders[i].text })
		p := &c.Parameters[at]
		if p.Table == nil || column.Kind == Int && p.Column.Kind == Int && column.bits() > p.Column.bits() {
			p.Column, p.Table = column, t
		}
		if reads != nil {
			reads = append(reads, column.Name)
		}
		// Otherwise the row's value does not tell how the key is spelled, and the group is a wider one.
		if column.Exact && column.Kind == p.Column.Kind && (c.Query == "" || !column.Collated) {
			held[column] = at
		}
	}
	var columns []*Column
	for column := range held {
		columns = append(columns, column)
	}
	slices.SortFunc(columns, func(a, b *Column) int { return cmp.Compare(a.Name, b.Name) })
	dependency := Dependency{Group: t.group(columns, reads)}
	for _, column := range columns {
		dependency.Parameters = append(dependency.Parameters, held[column])
	}
	c.Dependencies = append(c.Dependencies, dependency)
}

// group returns t's group by these columns, for a collection that reads those.
func (t *Table) group(columns []*Column, reads []string) *Group {
	for _, g := range t.Groups {
		if slices.Equal(g.Columns, columns) {
			if g.Reads == nil || reads == nil {
				g.Reads = nil
			} else {
				g.Reads = append(g.Reads, reads...)
			}
			return g
		}
	}
	g := &Group{Index{t, columns}, reads}
	t.Groups = append(t.Groups, g)
	return g
}

// hideExpired has a collection without a query read its table's expiry, which any
// mapping may have named.
func (m *Mapping) hideExpired() {
	if c, expiry := m.Collection, m.Table.Expiry; c.Query == "" && expiry != nil {
		c.Selected = append(c.Selected, expiry)
		m.Table.group(c.Dependencies[0].Columns, []string{expiry.Name})
	}
}

// checkResult reports a query that the database refuses, or that lacks a named column.
func (r *report) checkResult(ctx context.Context, catalog Catalog, e *entry, m *Mapping) {
	columns, err := catalog.DescribeCollection(ctx, m)
	switch names := columnNames(columns); {
	case err != nil && e.Query == "":
		r.add(e.member().line, "the database cannot select the members of %q: %v", m.Pattern, err)
	case err != nil:
		r.add(e.lines["query"], "query must be one SELECT that the database accepts, and this is not: %v", err)
	case e.Query != "":
		for i, name := range names {
			if slices.Contains(names[:i], name) {
				r.add(e.lines["query"], "query has two result columns called %q; rename one with AS", name)
			}
		}
		for _, name := range []word{e.member(), {e.Score, e.lines["score"]}} {
			if name.text != "" && !slices.Contains(names, name.text) {
				r.add(name.line, "the query has no result column %q; %s", name.text, suggest(name.text, names))
			}
		}
		if score := findColumn(columns, e.Score); e.Score != "" && score != nil && score.Type != "" && !canScore(score) {
			r.add(e.lines["score"], "score needs a column of numbers or timestamps, and %q is %s; name another, or cast it in the query", score.Name, score.Type)
		}
	}
}
