package broker

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/throughline/throughline/backend/changes"
	"github.com/throughline/throughline/backend/changes/binlog"
	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/backend/install"
	"github.com/throughline/throughline/schema"
)

// A catalog turns changes into events. It covers unmapped tables too, since a
// message reaches only one proxy, and another's file may map its table.
type catalog struct {
	db        database.DB
	mapped    []*schema.Table
	databases []string            // those that are covered
	targets   map[string][]target // by a message's name for its table; empty if there is none
	log       *slog.Logger
	foreign   rate.Sometimes
}

// A target is a table whose rows a message changes: its own or, on Postgres, one
// that it is a partition of.
type target struct {
	id    string
	table *schema.Table // nil if it cannot be described
	keyed bool          // updates and deletes tell the old primary key
}

func newCatalog(db database.DB, mapped []*schema.Table, log *slog.Logger) *catalog {
	return &catalog{db: db, mapped: mapped, targets: map[string][]target{}, log: log, foreign: rate.Sometimes{Interval: time.Hour}}
}

func (c *catalog) open(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	rows, err := c.db.Query(ctx, map[database.Dialect]string{
		database.Postgres: "SELECT current_database()::text", database.MySQL: "SELECT DATABASE()", database.SQLite: "SELECT 'main'",
	}[c.db.Dialect()])
	if err != nil {
		return err
	}
	c.databases = []string{rows[0].At(0).Text}
	for _, t := range c.mapped {
		if c.db.Dialect() == database.MySQL && !slices.Contains(c.databases, t.Namespace) {
			c.databases = append(c.databases, t.Namespace)
		}
	}
	return nil
}

func (c *catalog) forget() { clear(c.targets) }

func (c *catalog) forgetAbsent() {
	maps.DeleteFunc(c.targets, func(_ string, targets []target) bool { return len(targets) == 0 })
}

// covers errs towards yes where names differ only in case: the catalog then decides.
func (c *catalog) covers(name string) bool {
	return slices.ContainsFunc(c.databases, func(d string) bool { return strings.EqualFold(d, name) })
}

// events returns what a change outdates. Its error is an outage.
func (c *catalog) events(ctx context.Context, m change) (events []changes.Event, err error) {
	if m.ddl != "" {
		if events = c.redefined(m); events != nil {
			c.forget()
		}
	}
	switch {
	case m.table == "" || strings.HasPrefix(m.table, install.Prefix):
		return events, nil
	case !c.covers(m.database):
		c.foreign.Do(func() {
			c.log.Info("ignoring the events of other databases", "such_as", m.database, "covered", c.databases)
		})
		return events, nil
	case m.all:
		return []changes.Event{{}}, nil
	}
	namespace := m.database
	if c.db.Dialect() == database.Postgres {
		namespace = cmp.Or(m.schema, "public")
	}
	targets, err := c.find(ctx, namespace, m.table)
	for _, t := range targets {
		events = append(events, t.events(m, c.db.Dialect())...)
	}
	return events, err
}

// redefined reads a statement of MySQL's. Its tables may be gone by now.
func (c *catalog) redefined(m change) (events []changes.Event) {
	ids, all := binlog.Touched(m.ddl, m.database, c.covers)
	if all {
		return []changes.Event{{}}
	}
	for _, id := range ids {
		events = append(events, changes.Event{Table: id})
		for _, t := range c.mapped {
			if t.ID() != id && strings.EqualFold(t.ID(), id) {
				events = append(events, changes.Event{Table: t.ID()})
			}
		}
	}
	return events
}

// lineageSQL lists a table and those above it, and tells whether its replica
// identity holds the primary key. If not, Debezium makes one up, of zeros.
const lineageSQL = `WITH RECURSIVE own AS (
	SELECT c.oid, relreplident = 'f' OR EXISTS (SELECT FROM pg_index
		WHERE indrelid = c.oid AND indisprimary AND (relreplident = 'd' OR indisreplident)) AS keyed
	FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname::text = $1 AND relname::text = $2
), line AS (SELECT * FROM own UNION SELECT inhparent, keyed FROM line JOIN pg_inherits ON inhrelid = line.oid)
SELECT nspname || '.' || relname, CASE WHEN keyed THEN 'keyed' END
FROM line JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = relnamespace`

// maxName is far above the longest name that a database takes.
const maxName = 1024

func (c *catalog) find(ctx context.Context, namespace, name string) ([]target, error) {
	id := namespace + "." + name
	targets, known := c.targets[id]
	if known || len(id) > maxName || strings.Contains(id, "\x00") {
		return targets, nil
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	away := func(err error) bool { return errors.Is(err, database.ErrUnavailable) || err != nil && ctx.Err() != nil }
	candidates := []target{{id: id, keyed: true}}
	if c.db.Dialect() == database.Postgres {
		rows, err := c.db.Query(ctx, lineageSQL, namespace, name)
		if away(err) {
			return nil, err
		}
		if candidates = nil; err != nil {
			candidates = []target{{id: id}}
		}
		for _, row := range rows {
			candidates = append(candidates, target{id: row.At(0).Text, keyed: row.At(1).Valid})
		}
	}
	for _, t := range candidates {
		described, err := c.db.Describe(ctx, t.id)
		switch {
		case away(err):
			return nil, err
		case err != nil:
			targets = append(targets, t)
		case described != nil:
			described.TakeGroups(c.mapped)
			targets = append(targets, target{described.ID(), described, t.keyed})
		}
	}
	c.targets[id] = targets
	return targets, nil
}

func (t target) events(m change, dialect database.Dialect) (events []changes.Event) {
	if t.table == nil {
		return []changes.Event{{Table: t.id}}
	}
	if dialect == database.MySQL { // whose log leaves out what cascades change
		for _, cascade := range t.table.Cascades {
			if m.setsOff(cascade) {
				for _, id := range cascade.Tables {
					events = append(events, changes.Event{Table: id})
				}
			}
		}
	}
	if len(m.rows) == 0 || t.table.Primary == nil || m.rows[0].before != nil && !t.keyed {
		return append(events, changes.Event{Table: t.id})
	}
	indexes := t.table.Indexes()
	for _, g := range t.table.Groups {
		indexes = append(indexes, &g.Index)
	}
	old := indexes
	if m.format == schema.Debezium { // whose before may be made up, but for the primary key
		old = indexes[:1]
	}
	for _, r := range m.rows {
		events = append(events, changes.Event{Table: t.id, Before: imageOf(r.before, old, m.format), After: imageOf(r.after, indexes, m.format)})
	}
	return events
}

func (m change) setsOff(cascade schema.Cascade) bool {
	return len(m.rows) == 0 || slices.ContainsFunc(m.rows, func(r row) bool {
		if r.after == nil { // which for Debezium may be half of an update
			return cascade.OnDelete || m.format == schema.Debezium
		}
		return r.before != nil && slices.ContainsFunc(cascade.OnUpdate, func(column string) bool {
			return !r.before.has(column) || !bytes.Equal(r.before[column], r.after[column])
		})
	})
}
