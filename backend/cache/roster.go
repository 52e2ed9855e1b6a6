package cache

import (
	"slices"
	"strings"
	"time"
)

// Some entries depend on all rows of a table, as the version of a collection does.
// A writer whose own file lacks that collection would not know to outdate it. So
// every shard keeps a roster of such dependents for each table, and the scripts
// that fence and invalidate rows return it:
//
//   - A dependent is enlisted before it is stored, and so before any query that rests on it.
//   - A writer that read the roster earlier than that had already committed.
//
// A roster that is lost or out of reach may have listed anything, so the whole
// table stands in for it.

// RowPrefix is how the names of a table's rows must begin.
func RowPrefix(table string) string { return Prefix(table) + "r" }

func (r *remote) rosterKey(table string) string { return r.prefix + "roster:" + table }

// tablesOfRows returns the tables of the names that are rows.
func tablesOfRows(names []string) (tables []string) {
	for _, name := range names {
		table, rest, _ := strings.Cut(name, "\x00")
		if strings.HasPrefix(rest, "r") && !slices.Contains(tables, table) {
			tables = append(tables, table)
		}
	}
	return tables
}

func (r *remote) appendRosterKeys(keys, tables []string) []string {
	for _, table := range tables {
		keys = append(keys, r.rosterKey(table))
	}
	return keys
}

// readRosters takes a script's rosters off the front of its reply. It returns the
// dependents that this proxy does not know, and the tables whose roster is lost.
func (r *remote) readRosters(f *Fence, tables, reply []string) (strangers, rest []string) {
	for _, table := range tables {
		end := slices.Index(reply, "")
		listed := reply[:end]
		reply = reply[end+1:]
		var known []string
		if t, ok := r.cache.tables.Load(table); ok && !f.foreign {
			known = t.(*Table).Dependents
		}
		for _, name := range listed {
			if name == lostRoster {
				strangers = append(strangers, table)
			} else if !slices.Contains(known, name) {
				strangers = append(strangers, name)
			}
		}
	}
	return strangers, reply
}

const lostRoster = "?"

// missing returns the names that were found on any shard, but for the entries among these.
func missing(found [][]string, among []string) []string {
	names := slices.Concat(found...)
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool {
		return TableOf(name) != name && slices.Contains(among, name)
	})
}

// Enlist has writers that do not know the entry outdate it, if it is stored for life.
// It must be called while the entry is being loaded.
func (c *Cache) Enlist(name string, life time.Duration) error { return c.shared.enlist(name, life) }

func (t *tier) enlist(name string, life time.Duration) error {
	v := t.view.Load()
	return firstOf(each(v, spread(v, []string{TableOf(name)}, itself), func(h *shard, tables []string) error {
		return h.try(func(s *session) error {
			return enlistScript.Run(s.ctx, s.client, h.appendRosterKeys(nil, tables), name, (life + fillLife).Milliseconds()).Err()
		})
	}))
}

// OpenRosters spares the first write of each table the dropping of all its rows.
func (c *Cache) OpenRosters(tables []string) {
	if t, ok := c.shared.(*tier); ok && t.status() == Up {
		for part := range slices.Chunk(tables, maxBatch) {
			_ = t.restoreRosters(part, false, false) // otherwise that write does it
		}
	}
}

// restoreRosters replaces those that are lost by new ones, once all that they may
// have listed is invalidated. A token shows that they were not lost again meanwhile.
func (t *tier) restoreRosters(tables []string, written, owe bool) error {
	v, token := t.view.Load(), newToken()
	parts := spread(v, tables, itself)
	lost := make([][]string, len(parts))
	each(v, parts, func(h *shard, tables []string) error {
		return h.try(func(s *session) error {
			places, err := reopenScript.Run(s.ctx, s.client, h.appendRosterKeys(nil, tables), token).Int64Slice()
			for _, i := range places {
				lost[h.number] = append(lost[h.number], tables[i])
			}
			return err
		})
	})
	doomed := missing(lost, nil)
	if written { // the rosters that it has not seen may list anything
		doomed = tables
	}
	if len(doomed) == 0 {
		return nil
	}
	_, err := t.invalidate(&Fence{names: doomed}, owe)
	t.cache.drop(doomed)
	if err != nil {
		return err
	}
	time.Sleep(leaseWait)
	each(v, lost, func(h *shard, tables []string) error {
		return h.try(func(s *session) error {
			return trustScript.Run(s.ctx, s.client, h.appendRosterKeys(nil, tables), token).Err()
		})
	})
	return nil
}

// invalidateStrangers handles what readRosters has found.
func (t *tier) invalidateStrangers(strangers []string, owe bool) error {
	var tables, entries []string
	for _, name := range strangers {
		if TableOf(name) == name {
			tables = append(tables, name)
		} else {
			entries = append(entries, name)
		}
	}
	var errs [2]error
	if entries != nil {
		_, errs[0] = t.invalidate(&Fence{names: entries}, owe)
		t.cache.drop(entries)
	}
	if tables != nil {
		errs[1] = t.restoreRosters(tables, true, owe)
	}
	return gravest(errs[0], errs[1])
}
