package pglog

import (
	"context"
	"encoding/json"
	"maps"
	"strings"

	"github.com/throughline/throughline/backend/changes"
	"github.com/throughline/throughline/schema"
)

// A catalog is the published tables at one moment. It is never changed.
type catalog struct {
	digests map[string]string // of each table's definition, by ID
	members map[string]member // by oid
}

// A member is a relation that the log names: a published table or a partition of one.
type member struct {
	tables []string               // the IDs of the published tables that show its rows
	keys   map[string]schema.Kind // the columns that identify their rows' entries
}

// A digest changes with whatever alters rows, or their keys, without a trace in
// the log: a rewrite, columns, enum labels, unique indexes, partitions, and leaving
// or joining the publication.
const catalogSQL = `WITH RECURSIVE family(root, oid, entry) AS (
	SELECT prrelid, prrelid, concat(r.oid, ' ', p.xmin) FROM pg_publication_rel r JOIN pg_publication p ON p.oid = prpubid
	WHERE pubname = '` + publication + `'
	UNION SELECT root, inhrelid, i.xmin::text FROM family JOIN pg_inherits i ON inhparent = oid)
SELECT n.nspname || '.' || t.relname, string_agg(c.oid::text, ' '), encode(sha256(textsend(concat(
	array_agg((c.oid, c.relfilenode, c.relrowsecurity, entry) ORDER BY c.oid, entry),
	ARRAY(SELECT (attnum, attname, atttypid, atttypmod, attcollation, attnotnull,
		ARRAY(SELECT enumlabel FROM pg_enum WHERE enumtypid = atttypid ORDER BY oid))
		FROM pg_attribute WHERE attrelid = t.oid AND attnum > 0 ORDER BY attnum),
	ARRAY(SELECT (indexrelid, indisprimary, indisvalid) FROM pg_index WHERE indrelid = t.oid AND indisunique ORDER BY indexrelid)))), 'hex')
FROM family f JOIN pg_class c ON c.oid = f.oid JOIN pg_class t ON t.oid = root JOIN pg_namespace n ON n.oid = t.relnamespace
GROUP BY t.oid, n.nspname, t.relname`

func (w *follower) readCatalog(ctx context.Context) error {
	rows, err := w.query(ctx, catalogSQL)
	if err != nil {
		return err
	}
	old, c := w.catalog.Load(), &catalog{map[string]string{}, map[string]member{}}
	for _, row := range rows {
		c.digests[row[0]] = row[2]
	}
	if old != nil && maps.Equal(old.digests, c.digests) {
		return nil
	}
	for _, row := range rows {
		keys, err := w.keysOf(ctx, row[0])
		if err != nil {
			return err
		}
		for oid := range strings.FieldsSeq(row[1]) {
			m := member{append(c.members[oid].tables, row[0]), maps.Clone(keys)}
			maps.Copy(m.keys, c.members[oid].keys)
			c.members[oid] = m
		}
	}
	for _, t := range w.tables {
		if c.digests[t.ID()] == "" && (old == nil || old.digests[t.ID()] != "") {
			w.Log.Warn("a mapped table has left the publication, so plain SQL writes to it are seen late; run `throughline install`", "table", t.ID())
		}
	}
	w.catalog.Store(c)
	return nil
}

func (f *Feed) keysOf(ctx context.Context, id string) (map[string]schema.Kind, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	keys := map[string]schema.Kind{}
	t, err := f.db.Describe(ctx, id)
	if t != nil {
		t.TakeGroups(f.tables)
		for _, c := range t.Columns {
			if t.Identifies(c) {
				keys[c.Name] = c.Kind
			}
		}
	}
	return keys, err
}

// watchCatalog invalidates the tables whose digest is not the stored one.
//
// Publishing a table does not wait for its writers, and what they wrote before is
// not sent. So a change stays marked with a transaction id until all older
// transactions have ended, and then invalidates once more. The mark also outlives
// a follower that dies before it has delivered.
func (w *follower) watchCatalog(ctx context.Context, resuming bool) error {
	w.watching.Lock()
	defer w.watching.Unlock()
	if err := w.readCatalog(ctx); err != nil {
		return err
	}
	digests, err := json.Marshal(w.catalog.Load().digests)
	if err != nil {
		return err
	}
	changed, err := w.query(ctx, `INSERT INTO `+stateTable+` (name, state, since)
		SELECT coalesce(key, name), value, pg_current_xact_id() FROM json_each_text($1::json) FULL JOIN `+stateTable+` ON name = key
		WHERE coalesce(key, name) <> '' AND value IS DISTINCT FROM state AND `+unhurried+`
		ON CONFLICT (name) DO UPDATE SET state = excluded.state, since = excluded.since RETURNING name`, string(digests))
	if err != nil {
		return err
	}
	marked, err := w.query(ctx, `SELECT name, since::text, (since < pg_snapshot_xmin(pg_current_snapshot()))::text
		FROM `+stateTable+` WHERE since IS NOT NULL`)
	if err != nil {
		return err
	}
	var outdated changes.Batch
	var settled []string
	for _, row := range marked {
		if row[2] == "true" {
			settled = append(settled, row[1])
		}
		if row[2] == "true" || resuming {
			changed = append(changed, row)
		}
	}
	if len(changed) == 0 {
		return nil
	}
	for _, row := range changed {
		outdated.Add(changes.Event{Table: row[0]})
	}
	if err := w.deliver(outdated.Take()); err != nil {
		return err
	}
	_, err = w.query(ctx, `UPDATE `+stateTable+` SET since = NULL WHERE since::text = ANY(string_to_array($1, ' ')) AND `+unhurried, strings.Join(settled, " "))
	return err
}
