package memdb

import (
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/throughline/throughline/backend/changes"
	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/backend/install"
	"github.com/throughline/throughline/schema"
)

const namespace = "public"

// A row is never changed, and is nil if it is absent.
type row changes.Image

func (r row) project(columns []*schema.Column) schema.Row {
	if r == nil {
		return ""
	}
	values := make([]schema.Value, len(columns))
	for i, c := range columns {
		values[i] = r[c.Name]
	}
	return schema.NewRow(values...)
}

// key is empty if the index does not hold the row.
func (r row) key(index *schema.Index) schema.Row {
	if slices.ContainsFunc(index.Columns, func(c *schema.Column) bool { return !r[c.Name].Valid }) {
		return ""
	}
	return r.project(index.Columns)
}

func (r row) with(columns []*schema.Column, values schema.Row) row {
	changed := maps.Clone(r)
	for i, c := range columns {
		changed[c.Name] = values.At(i)
	}
	return changed
}

type table struct {
	*schema.Table
	definition string // what stood between the parentheses of CREATE TABLE
	defaults   row
	lastID     int
	rows       map[schema.Row]row // the committed ones, by primary key
}

var (
	kinds = map[string]schema.Kind{
		"smallint": schema.Int, "integer": schema.Int, "bigint": schema.Int, "text": schema.Text, "bytea": schema.Bytes,
	}
	defaultClause = regexp.MustCompile(`DEFAULT (\d+|'\w*')`)
)

// newTable reads columns as Postgres has them, with the primary key first.
func newTable(name, definition string) *table {
	t := &table{Table: &schema.Table{Namespace: namespace, Name: name}, definition: definition, defaults: row{}, rows: map[schema.Row]row{}}
	for clause := range strings.SplitSeq(definition, ",") {
		says := func(words string) bool { return strings.Contains(clause, words) }
		words := strings.Fields(clause)
		kind, known := kinds[words[1]]
		if !known {
			panic("memdb lacks the type " + words[1])
		}
		indexed := says("PRIMARY KEY") || says("UNIQUE")
		c := &schema.Column{
			Name: words[0], Pos: len(t.Columns), Kind: kind, Type: words[1], Exact: true, Plain: !indexed,
			Nullable: !says("NOT NULL") && !says("PRIMARY KEY"), Automatic: says("IDENTITY"),
		}
		t.Columns = append(t.Columns, c)
		t.defaults[c.Name] = schema.Null
		if match := defaultClause.FindStringSubmatch(clause); match != nil {
			t.defaults[c.Name] = schema.ValueOf(strings.Trim(match[1], "'"))
		}
		if indexed {
			database.AddIndex(t.Table, []string{c.Name})
		}
	}
	return t
}

func (t *table) isHelper() bool { return strings.HasPrefix(t.Name, install.Prefix) }

// describe returns a description that the caller may change.
func (t *table) describe() *schema.Table { return newTable(t.Name, t.definition).Table }

func (t *table) newRow() row {
	if !t.Primary.Columns[0].Automatic {
		return t.defaults
	}
	t.lastID++
	return t.defaults.with(t.Primary.Columns, schema.NewRow(schema.ValueOf(strconv.Itoa(t.lastID))))
}

// where returns the committed rows that match, by primary key. That is the order
// of numbers too, as a key begins with its length.
func (t *table) where(matches func(row) bool) (found []row) {
	for _, key := range slices.Sorted(maps.Keys(t.rows)) {
		if matches(t.rows[key]) {
			found = append(found, t.rows[key])
		}
	}
	return found
}
