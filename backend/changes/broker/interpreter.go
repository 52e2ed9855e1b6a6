package broker

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/throughline/throughline/backend/catalog"
	"github.com/throughline/throughline/backend/changes"
	"github.com/throughline/throughline/backend/changes/binlog"
	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/backend/install"
	"github.com/throughline/throughline/schema"
)

// An interpreter turns changes into events. It covers unmapped tables too, since a
// message reaches only one proxy, and another's file may map its table.
type interpreter struct {
	db        database.DB
	dialect   dialect
	catalog   *catalog.Catalog
	mapped    []*schema.Table
	databases []string // those that are covered
	targets   *catalog.Overall[tableName, []target]
	absent    map[tableName]bool // during this poll
	log       *slog.Logger
	foreign   rate.Sometimes
}

// A tableName is a message's name for its table.
type tableName struct{ namespace, table string }

func (n tableName) id() string { return n.namespace + "." + n.table }

// A target is a table whose rows a message changes: its own or, on Postgres, one
// that it is a partition of.
type target struct {
	id    string
	table *schema.Table // nil if it cannot be described
	keyed bool          // updates and deletes tell the old primary key
}

func newInterpreter(db database.DB, definitions *catalog.Catalog, mapped []*schema.Table, log *slog.Logger) *interpreter {
	c := &interpreter{
		db: db, dialect: dialects[db.Dialect()], catalog: definitions, mapped: mapped,
		absent: map[tableName]bool{}, log: log, foreign: rate.Sometimes{Interval: time.Hour},
	}
	c.targets = catalog.DeriveOverall(definitions, c.readTargets)
	return c
}

func (c *interpreter) open(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	rows, err := c.db.Query(ctx, c.dialect.homeSQL)
	if err != nil {
		return err
	}
	c.databases = []string{rows[0].At(0).Text}
	for _, t := range c.mapped {
		if c.dialect.spansDatabases && !slices.Contains(c.databases, t.Namespace) {
			c.databases = append(c.databases, t.Namespace)
		}
	}
	return nil
}

func (c *interpreter) forgetAbsent() { clear(c.absent) }

// covers errs towards yes where names differ only in case: the catalog then decides.
func (c *interpreter) covers(name string) bool {
	return slices.ContainsFunc(c.databases, func(d string) bool { return strings.EqualFold(d, name) })
}

// events returns what a change outdates. Its error is an outage.
func (c *interpreter) events(ctx context.Context, m change) (events []changes.Event, err error) {
	if m.ddl != "" {
		events = c.redefined(m)
		if events != nil {
			c.catalog.OutdateAll()
			c.forgetAbsent()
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
	targets, err := c.find(ctx, tableName{c.dialect.namespace(m), m.table})
	for _, t := range targets {
		events = append(events, t.events(m, c.db.Dialect())...)
	}
	return events, err
}

// redefined reads a statement of MySQL's. Its tables may be gone by now.
func (c *interpreter) redefined(m change) (events []changes.Event) {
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

// maxName is far above the longest name that a database takes.
const maxName = 1024

// errAbsent keeps an absence out of the catalog, as no message may announce a new table.
var errAbsent = errors.New("there is no such table")

func (c *interpreter) find(ctx context.Context, n tableName) ([]target, error) {
	if id := n.id(); c.absent[n] || len(id) > maxName || strings.Contains(id, "\x00") {
		return nil, nil
	}
	targets, err := c.targets.Get(ctx, n)
	if errors.Is(err, errAbsent) {
		c.absent[n] = true
		return nil, nil
	}
	return targets, err
}

func (c *interpreter) readTargets(ctx context.Context, n tableName) (targets []target, err error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	away := func(err error) bool { return errors.Is(err, database.ErrUnavailable) || err != nil && ctx.Err() != nil }
	candidates, err := c.dialect.candidates(ctx, c.db, n)
	if away(err) {
		return nil, err
	}
	if err != nil {
		candidates = []target{{id: n.id()}}
	}
	for _, t := range candidates {
		described, err := c.catalog.Describe(ctx, t.id)
		switch {
		case away(err):
			return nil, err
		case err != nil:
			targets = append(targets, t)
		case described != nil:
			targets = append(targets, target{described.ID(), described.WithGroups(c.mapped), t.keyed})
		}
	}
	if targets == nil {
		return nil, errAbsent
	}
	return targets, nil
}

func (t target) events(m change, dialect database.Dialect) (events []changes.Event) {
	if t.table == nil {
		return []changes.Event{{Table: t.id}}
	}
	if dialect.HidesCascades() {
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
