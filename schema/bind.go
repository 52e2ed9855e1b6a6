package schema

import (
	"context"
	"errors"
	"fmt"
	"slices"
)

// Bind holds the file against a database's catalog. Its error lists every
// mistake, one to a line, unless the catalog itself fails.
func (c *Config) Bind(ctx context.Context, catalog Catalog) (*Schema, error) {
	return c.bind(ctx, newReport(c.filename), catalog)
}

// BindSound is Bind for the mappings that have no mistake, and returns the mistakes of
// the others. If the catalog stops answering, the Schema is empty.
func (c *Config) BindSound(ctx context.Context, catalog Catalog) (*Schema, []Mistake) {
	var mistakes []Mistake
	rest := *c
	for { // binding changes the tables, so each try starts over
		r := newReport(c.filename)
		s, err := rest.bind(ctx, r, catalog)
		if err == nil {
			return s, mistakes
		}
		if failure, ok := errors.AsType[*catalogError](err); ok {
			r = newReport(c.filename) // the other mappings get another try
			r.about(failure.entry).add(0, "%v", failure)
		}
		mistakes = append(mistakes, r.sorted()...)
		sound := r.sound(rest.entries)
		if _, err := catalog.Tables(ctx); err != nil || len(sound) == len(rest.entries) {
			return &Schema{}, mistakes
		}
		rest.entries = sound
	}
}

func (c *Config) bind(ctx context.Context, r *report, catalog Catalog) (*Schema, error) {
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
			m = r.about(e).bindCollection(e, t, tables)
		} else {
			m = r.about(e).bind(e, t)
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
			r.about(c.entries[i]).checkResult(ctx, catalog, c.entries[i], m, tables)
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

// A catalogError is a catalog's failure to describe what an entry needs.
type catalogError struct {
	error
	entry *entry // nil if it is no one's fault
}

func (e *catalogError) Unwrap() error { return e.error }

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
		t.OnlyProxies = true
		t.Write = Through
		s.Unfollowed = append(s.Unfollowed, t)
	}
}

// allow loosens p until it permits as old a copy as reader does.
func (p *Policy) allow(reader Policy) {
	p.Consistency = Fresh
	p.Write = Through
	p.Cache = true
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
				return nil, &catalogError{fmt.Errorf("%s:%d: describing table %q: %w", r.filename, name.line, name.text, err), e}
			}
			if found {
				continue
			}
			names, err := catalog.Tables(ctx)
			if err != nil {
				return nil, &catalogError{error: fmt.Errorf("listing the tables: %w", err)}
			}
			fix := Suggest(name.text, names)
			if len(names) == 0 {
				fix = "it has no tables at all, so check the database setting"
			}
			r.about(e).add(name.line, "the database has no table %q; %s", name.text, fix)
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
