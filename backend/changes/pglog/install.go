package pglog

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/backend/install"
	"github.com/throughline/throughline/schema"
)

// options name each partition in the log, since truncating one is otherwise not sent.
const options = `(publish = 'insert, update, delete, truncate', publish_via_partition_root = false)`

// A status is how much is installed.
type status struct {
	slot        slot
	published   bool     // the publication exists
	complete    bool     // and has the options
	unpublished []string // quoted names
	unfit       error    // why tables must not be published
}

func (f *Feed) readStatus(ctx context.Context) (s status, err error) {
	if err := install.NeedPostgres(ctx, f.db, 13, "changes: log"); err != nil {
		return s, err
	}
	complete, err := f.value(ctx, `SELECT (pubinsert AND pubupdate AND pubdelete AND pubtruncate AND NOT pubviaroot)::text
		FROM pg_publication WHERE pubname = $1`, publication)
	if err != nil {
		return s, err
	}
	s.published, s.complete = complete != "", complete == "true"
	for _, t := range f.tables {
		key := database.List(t.Primary.Columns, ", ", quoteColumn)
		relations, err := f.query(ctx, relationsSQL, database.Quote(t.Namespace)+"."+database.Quote(t.Name))
		if err != nil {
			return s, err
		}
		for _, r := range relations {
			if remedy, unfit := remedies[r[1]]; unfit {
				s.unfit = errors.Join(s.unfit, errors.New(strings.NewReplacer("{table}", r[0], "{key}", key).Replace("table {table} "+remedy)))
			} else if r[2] == "true" && !slices.Contains(s.unpublished, r[0]) {
				s.unpublished = append(s.unpublished, r[0])
			}
		}
	}
	s.slot, err = f.readSlot(ctx)
	return s, err
}

func quoteColumn(_ int, c *schema.Column) string { return database.Quote(c.Name) }

// relationsSQL lists a table and all below it: the name, what makes it unfit, and
// whether it has yet to be published. Partitions are published with their parent.
const relationsSQL = `WITH RECURSIVE family(oid) AS (SELECT $1::regclass::oid UNION SELECT inhrelid FROM family JOIN pg_inherits ON inhparent = oid)
SELECT format('%s.%I', relnamespace::regnamespace, relname),
	CASE WHEN relkind NOT IN ('r', 'p') THEN 'kind'
		WHEN relpersistence <> 'p' THEN 'unlogged'
		WHEN relkind = 'p' THEN CASE WHEN NOT keyed THEN 'partitioned' END
		WHEN relreplident = 'f' OR relreplident = 'd' AND keyed THEN NULL
		WHEN relreplident = 'i' AND EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisreplident AND indisvalid) THEN NULL
		WHEN keyed THEN 'default' ELSE 'full' END,
	((c.oid = $1::regclass OR NOT relispartition) AND NOT EXISTS (SELECT FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid
		WHERE prrelid = c.oid AND pubname = '` + publication + `'))::text
FROM family JOIN pg_class c USING (oid),
	LATERAL (SELECT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary AND indimmediate) AS keyed) k
ORDER BY c.oid`

const noIdentity = "has no replica identity, so publishing it would make its UPDATEs and DELETEs fail; run: ALTER TABLE {table} REPLICA IDENTITY "

var remedies = map[string]string{
	"kind":     "is a materialized view or a foreign table, which the log does not show; map it in a file with `changes: off`",
	"unlogged": "is not in the log; run: ALTER TABLE {table} SET LOGGED",
	"default":  noIdentity + "DEFAULT",
	"full":     noIdentity + "FULL",
	"partitioned": "needs a primary key that is not deferrable, or UPDATEs of its future partitions would fail once it is published; " +
		"drop any deferrable one and run: ALTER TABLE {table} ADD PRIMARY KEY ({key})",
}

// Install implements install.Part. It refuses what would break the application's
// writes, and what the server or this role cannot carry out.
func (f *Feed) Install(ctx context.Context) ([]string, error) {
	s, err := f.readStatus(ctx)
	if err != nil {
		return nil, err
	}
	if err := f.obstacles(ctx, s); err != nil {
		return nil, err
	}
	statements, err := f.state.Install(ctx)
	if err != nil {
		return nil, err
	}
	// A slot cannot read past a time at which its publication was missing.
	renew := !s.slot.usable || !s.published
	if renew && s.slot.exists {
		statements = append(statements, f.dropSlot())
	}
	if !s.published {
		statements = append(statements, "CREATE PUBLICATION "+publication+" WITH "+options)
	} else if !s.complete {
		statements = append(statements, "ALTER PUBLICATION "+publication+" SET "+options)
	}
	for _, name := range s.unpublished {
		statements = append(statements, "ALTER PUBLICATION "+publication+" ADD TABLE ONLY "+name)
	}
	if renew {
		statements = append(statements, "DELETE FROM "+stateTable+" WHERE name = ''",
			fmt.Sprintf("SELECT pg_create_logical_replication_slot('%s', 'pgoutput')", f.slot))
	}
	return statements, nil
}

// Uninstall implements install.Part.
func (f *Feed) Uninstall(ctx context.Context) (statements []string, err error) {
	s, err := f.readSlot(ctx)
	if err != nil {
		return nil, err
	}
	if s.exists {
		statements = append(statements, f.dropSlot())
	}
	published, err := f.value(ctx, `SELECT 1 FROM pg_publication WHERE pubname = $1`, publication)
	if err != nil {
		return nil, err
	}
	if published != "" {
		statements = append(statements, "DROP PUBLICATION IF EXISTS "+publication)
	}
	rest, err := f.state.Uninstall(ctx)
	return append(statements, rest...), err
}

// dropSlot disconnects the follower, and any that takes its place.
func (f *Feed) dropSlot() string {
	return fmt.Sprintf(`DO $$ BEGIN
  FOR attempt IN 1..200 LOOP
    BEGIN
      PERFORM pg_terminate_backend(active_pid) FROM pg_replication_slots WHERE slot_name = '%[1]s';
      PERFORM pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = '%[1]s';
      RETURN;
    EXCEPTION WHEN object_in_use THEN
      PERFORM pg_sleep(0.05);
    END;
  END LOOP;
  RAISE 'replication slot %[1]s stays in use; stop the proxies first';
END $$`, f.slot)
}
