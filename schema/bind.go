package schema

import (
	"context"
	"fmt"
	"slices"
)

// Bind holds the file against a database's catalog. Its error lists every
// mistake, one to a line, unless the catalog itself fails.
func (c *Config) Bind(ctx context.Context, catalog Catalog) (*Schema, error) {
	r := &report{filename: c.filename}
	tables, err := r.describe(ctx, catalog, c.entries)
	if err != nil {
		return nil, err
	}
	s := &Schema{Passthrough: c.Passthrough}
	entries := map[*Table][]*entry{}
	var named []*Table
	for _, e := range c.entries {
		t := tables.of(e)
		if t == nil {
			continue
		}
		named = appendNew(named, t)
		for _, name := range e.tables() {
			named = appendNew(named, tables.byName[name.text])
		}
		entries[t] = append(entries[t], e)
		var m *Mapping
		if e.isCollection() {
			m = r.bindCollection(e, t, tables)
		} else {
			m = r.bind(e, t)
			t.Mappings = append(t.Mappings, m)
		}
		m.Number = len(s.Mappings)
		s.Mappings = append(s.Mappings, m)
	}
	for _, t := range named {
		policy, stated := r.policy(entries[t])
		t.Policy = c.withBound(policy, stated)
		r.checkPolicy(t.Policy, stated, c.Redis != "")
		t.Policy = withViewer(t.Policy, t.Viewer)
	}
	if err := r.err(); err != nil {
		return nil, err
	}
	s.addTables(named)
	for i, m := range s.Mappings {
		if m.Collection != nil {
			m.hideExpired()
			r.checkResult(ctx, catalog, c.entries[i], m, tables)
		}
	}
	if err := r.err(); err != nil {
		return nil, err
	}
	for _, t := range s.Tables {
		t.narrow()
	}
	for i, e := range c.entries {
		s.root.insert(e.pattern, newRoute(e.pattern, s.Mappings[i]))
	}
	return s, nil
}

func appendNew(tables []*Table, t *Table) []*Table {
	if t == nil || slices.Contains(tables, t) {
		return tables
	}
	return append(tables, t)
}

// addTables lists the tables that the file names, and then those that only its
// queries read. These have no settings of their own, so they hold no query back.
func (s *Schema) addTables(named []*Table) {
	all := slices.Clone(named)
	for _, m := range s.Mappings {
		if m.Collection == nil {
			continue
		}
		for _, d := range m.Collection.Dependencies {
			if !slices.Contains(named, d.Table) {
				d.Table.allow(m.Table.Policy)
				all = appendNew(all, d.Table)
			}
		}
	}
	for _, t := range all {
		if t.Primary != nil {
			s.Tables = append(s.Tables, t)
			continue
		}
		// No feed vouches for it. A query that needs one to is Opaque.
		t.OnlyProxies, t.Write = true, Through
		s.Unfollowed = append(s.Unfollowed, t)
	}
}

// allow loosens p until it permits as old a copy as reader does.
func (p *Policy) allow(reader Policy) {
	p.Consistency, p.Write, p.Cache = Fresh, Through, true
	p.TTL = max(p.TTL, reader.TTL)
	p.MissingTTL = max(p.MissingTTL, reader.MissingTTL)
	p.MaxStaleness = max(p.MaxStaleness, reader.MaxStaleness)
	p.OnlyProxies = p.OnlyProxies || reader.OnlyProxies
}

// A tableSet is what a catalog says of a file's names and queries. All names of one
// table give the same Table.
type tableSet struct {
	byName, byID map[string]*Table
	views        map[string]Trace // that depends_on names
	queries      map[*entry]*tracedQuery
}

// of returns the table whose settings e states, or nil if that is missing. A query
// that names none gets an empty table of its own.
func (s *tableSet) of(e *entry) *Table {
	if _, isView := s.views[e.table]; e.lines["table"] == 0 && (e.table == "" || isView) {
		return &Table{Name: e.pattern.text}
	}
	return s.byName[e.table]
}

// describe looks up the tables that the file names or its queries read.
func (r *report) describe(ctx context.Context, catalog Catalog, entries []*entry) (*tableSet, error) {
	s := &tableSet{map[string]*Table{}, map[string]*Table{}, map[string]Trace{}, map[*entry]*tracedQuery{}}
	for _, e := range entries {
		for i, name := range e.tables() {
			mayBeView := i > 0 || e.lines["table"] == 0
			found, err := s.add(ctx, catalog, name.text, mayBeView)
			if err != nil {
				return nil, fmt.Errorf("%s:%d: describing table %q: %w", r.filename, name.line, name.text, err)
			}
			if found {
				continue
			}
			names, err := catalog.Tables(ctx)
			if err != nil {
				return nil, fmt.Errorf("listing the tables: %w", err)
			}
			fix := suggest(name.text, names)
			if len(names) == 0 {
				fix = "it has no tables at all, so check the database setting"
			}
			r.add(name.line, "the database has no table %q; %s", name.text, fix)
		}
	}
	return s, s.traceQueries(ctx, catalog, entries)
}

// add reports whether the database has such a table.
func (s *tableSet) add(ctx context.Context, catalog Catalog, name string, mayBeView bool) (bool, error) {
	if s.byName[name] != nil {
		return true, nil
	}
	t, err := catalog.Describe(ctx, name)
	if t != nil {
		if s.byID[t.ID()] == nil {
			s.byID[t.ID()] = t
		}
		s.byName[name] = s.byID[t.ID()]
	}
	if t != nil || err != nil || !mayBeView {
		return t != nil, err
	}
	view, err := catalog.TraceView(ctx, name)
	if view == nil {
		return false, err
	}
	s.views[name] = *view
	return true, s.describeTraced(ctx, catalog, view)
}
