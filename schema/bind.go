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
	for _, e := range c.entries {
		for _, name := range e.tables() {
			if t := tables[name.text]; t != nil && !slices.Contains(s.Tables, t) {
				s.Tables = append(s.Tables, t)
			}
		}
		t := tables[e.table]
		if t == nil {
			continue
		}
		entries[t] = append(entries[t], e)
		var m *Mapping
		if e.isCollection() {
			m = r.bindCollection(e, tables)
		} else {
			m = r.bind(e, t)
			t.Mappings = append(t.Mappings, m)
		}
		m.Number = len(s.Mappings)
		s.Mappings = append(s.Mappings, m)
	}
	for _, t := range s.Tables {
		policy, stated := r.policy(entries[t])
		t.Policy = c.withBound(policy, stated)
		r.checkPolicy(t.Policy, stated, c.Redis != "")
		t.Policy = withViewer(t.Policy, t.Viewer)
	}
	if err := r.err(); err != nil {
		return nil, err
	}
	for i, m := range s.Mappings {
		if m.Collection != nil {
			m.hideExpired()
			r.checkResult(ctx, catalog, c.entries[i], m)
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

// describe returns the tables that exist, by the names that the file uses.
// All names of one table give the same Table.
func (r *report) describe(ctx context.Context, catalog Catalog, entries []*entry) (map[string]*Table, error) {
	byName, byID := map[string]*Table{}, map[string]*Table{}
	var named []word
	dependedOn := map[word]bool{}
	for _, e := range entries {
		named = append(named, e.tables()...)
		for _, d := range e.dependsOn {
			dependedOn[d.table] = true
		}
	}
	for _, name := range named {
		if byName[name.text] != nil {
			continue
		}
		t, err := catalog.Describe(ctx, name.text)
		if err != nil {
			return nil, fmt.Errorf("%s:%d: describing table %q: %w", r.filename, name.line, name.text, err)
		}
		if t == nil {
			names, err := catalog.Tables(ctx)
			if err != nil {
				return nil, fmt.Errorf("listing the tables: %w", err)
			}
			fix := suggest(name.text, names)
			if len(names) == 0 {
				fix = "it has no tables at all, so check the database setting"
			} else if dependedOn[name] {
				fix = "for a view, name the view's tables; otherwise " + fix
			}
			r.add(name.line, "the database has no table %q; %s", name.text, fix)
			continue
		}
		if byID[t.ID()] == nil {
			byID[t.ID()] = t
		}
		byName[name.text] = byID[t.ID()]
	}
	return byName, nil
}
