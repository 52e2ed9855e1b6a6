package binlog

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/backend/install"
	"github.com/throughline/throughline/schema"
)

// A catalog supplies what the log leaves out. It tells of the present, so it may
// be ahead of an event; but then the DDL in between is still to come in the log,
// and invalidates the table.
type catalog struct {
	db        database.DB
	mapped    []*schema.Table
	databases []string // those whose tables are delivered
	folds     bool     // table names are not case-sensitive

	keys     []database.ForeignKey // nil until needed
	complete []string              // what covered returns; nil until needed
	tables   map[name]*table       // nil for one that is of no concern
}

type table struct {
	id        string
	delivered bool     // or else only its cascades matter
	named     bool     // its rows have keys
	columns   []column // all of them, in the log's order
	cascades  []schema.Cascade
}

func databases(home string, tables []*schema.Table) []string {
	names := []string{home}
	for _, t := range tables {
		names = append(names, t.Namespace)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func newCatalog(ctx context.Context, db database.DB, mapped []*schema.Table) (*catalog, error) {
	c := &catalog{db: db, mapped: mapped, tables: map[name]*table{}}
	rows, err := c.query(ctx, "SELECT DATABASE(), @@lower_case_table_names")
	if err != nil {
		return nil, err
	}
	c.databases, c.folds = databases(rows[0].At(0).Text, mapped), rows[0].At(1).Text != "0"
	return c, nil
}

func (c *catalog) query(ctx context.Context, statement string, args ...string) ([]schema.Row, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return c.db.Query(ctx, statement, args...)
}

func (c *catalog) forget() {
	c.keys, c.complete = nil, nil
	clear(c.tables)
}

func (c *catalog) same(a, b string) bool { return a == b || c.folds && strings.EqualFold(a, b) }

func (c *catalog) covers(database string) bool {
	return slices.ContainsFunc(c.databases, func(d string) bool { return c.same(d, database) })
}

func (c *catalog) delivers(n name) bool {
	return c.covers(n.database) && !strings.HasPrefix(n.table, install.Prefix)
}

// id spells a name as the cache does.
func (c *catalog) id(n name) string {
	if !c.folds {
		return n.id()
	}
	if at := slices.IndexFunc(c.mapped, func(t *schema.Table) bool { return c.same(t.ID(), n.id()) }); at >= 0 {
		return c.mapped[at].ID()
	}
	return strings.ToLower(n.id())
}

// touched returns the IDs of the tables that a statement may have changed. The
// empty ID stands for all.
func (c *catalog) touched(ctx context.Context, e effect, names []name, text string) (ids []string, err error) {
	if e == harmless || e == regrants {
		return nil, nil
	}
	if err := c.loadKeys(ctx); err != nil {
		return nil, err
	}
	switch e {
	case redefines:
		for _, n := range names {
			if c.delivers(n) {
				ids = append(ids, c.id(n))
			}
			// Earlier events were read with this later catalog, which may have hidden their cascades.
			for _, cascade := range database.Cascades(c.id(n), c.keys) {
				ids = append(ids, cascade.Tables...)
			}
		}
	case dropsAll:
		if slices.ContainsFunc(names, func(n name) bool { return c.covers(n.table) }) {
			ids = []string{""}
		}
	default:
		concerned := slices.Clone(c.databases)
		for _, k := range c.keys {
			parent, _, _ := strings.Cut(k.Parent, ".")
			concerned = append(concerned, parent)
		}
		text = strings.ToLower(text)
		if slices.ContainsFunc(concerned, func(d string) bool { return strings.Contains(text, strings.ToLower(d)) }) {
			ids = []string{""}
		}
	}
	return ids, nil
}

// keysQuery finds a database's foreign keys, a row for each column. A key whose
// rules this account may not see is taken to cascade.
const keysQuery = `SELECT k.referenced_table_schema, k.referenced_table_name, k.table_name, k.referenced_column_name,
	r.delete_rule, r.update_rule
FROM information_schema.key_column_usage k
LEFT JOIN information_schema.referential_constraints r
	ON r.constraint_schema = ? AND r.table_name = k.table_name AND r.constraint_name = k.constraint_name
WHERE k.table_schema = ? AND k.referenced_table_name IS NOT NULL`

func (c *catalog) loadKeys(ctx context.Context) error {
	if c.keys != nil {
		return nil
	}
	acts := func(rule schema.Value) bool { return rule.Text != "RESTRICT" && rule.Text != "NO ACTION" }
	keys := []database.ForeignKey{}
	for _, d := range c.databases {
		rows, err := c.query(ctx, keysQuery, d, d)
		if err != nil {
			return err
		}
		for _, row := range rows {
			keys = append(keys, database.ForeignKey{
				Parent: c.id(name{row.At(0).Text, row.At(1).Text}), Child: c.id(name{d, row.At(2).Text}),
				Columns: []string{row.At(3).Text}, OnDelete: acts(row.At(4)), OnUpdate: acts(row.At(5)),
			})
		}
	}
	c.keys = keys
	return nil
}

const columnsQuery = `SELECT column_name, data_type, column_type, character_set_name, character_octet_length, extra,
	NULLIF(datetime_precision, 0)
FROM information_schema.columns WHERE table_schema = ? AND table_name = ? ORDER BY ordinal_position`

func (c *catalog) table(ctx context.Context, n name) (*table, error) {
	if t, known := c.tables[n]; known {
		return t, nil
	}
	if err := c.loadKeys(ctx); err != nil {
		return nil, err
	}
	t := &table{id: c.id(n), delivered: c.delivers(n), cascades: database.Cascades(c.id(n), c.keys)}
	if !t.delivered && t.cascades == nil {
		c.tables[n] = nil
		return nil, nil //nolint:nilnil // as Describe
	}
	rows, err := c.query(ctx, columnsQuery, n.database, n.table)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	described, err := c.db.Describe(ctx, t.id)
	if errors.Is(err, database.ErrUnavailable) { // any other refusal means that it cannot be mapped
		return nil, err
	}
	keyed := map[string]*schema.Column{}
	if t.named = described != nil && described.Primary != nil; t.named {
		described.TakeGroups(c.mapped)
		for _, key := range described.Columns {
			if described.Identifies(key) {
				keyed[key.Name] = key
			}
		}
	}
	for _, row := range rows {
		col := column{name: row.At(0).Text, dataType: row.At(1).Text, charset: row.At(3).Text}
		col.unsigned = strings.Contains(row.At(2).Text, " unsigned")
		col.fractional = row.At(6).Valid
		col.width, _ = strconv.Atoi(row.At(4).Text)
		if col.dataType == "enum" {
			col.labels = labels(row.At(2).Text)
		}
		if !strings.Contains(row.At(5).Text, "VIRTUAL") { // not always computed for the log
			col.key = keyed[col.name]
		}
		t.columns = append(t.columns, col)
	}
	c.tables[n] = t
	return t, nil
}
