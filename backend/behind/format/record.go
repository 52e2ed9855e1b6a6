// Package format owns what write-behind keeps in Redis: the records of queued
// writes and the pins that stand for their rows meanwhile. Both name tables and
// columns in full, so that a proxy with any mapping file can read them.
package format

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/backend/install"
	"github.com/throughline/throughline/schema"
)

// Every stored format of this package is nested schema.Rows, and begins with its version.
const (
	pinVersion   = "1"
	batchVersion = "2"
)

// LetterKind is the kind of a dead letter that holds an encoded Record.
const LetterKind = "write"

// Applied is the helper table that holds the last record applied of each writer.
func Applied(db database.DB) install.Table {
	return install.Table{DB: db, Name: install.Prefix + "applied", Version: 1, Columns: "writer bigint PRIMARY KEY, last_record bigint NOT NULL"}
}

// errFormat is returned for stored bytes that this release cannot read.
var errFormat = errors.New("a queued write is damaged, or from a newer release of Throughline")

// A Record is one acknowledged write. Its changes are applied together or not at all.
type Record struct {
	// A writer numbers its records in the order that they are queued, so the
	// database needs to remember only the last one that it has applied.
	Writer, Number int64
	Changes        []Change
}

// A Change is what a write does to one row: delete it, then set fields, either optional.
type Change struct {
	Table  string // a schema.Table's ID
	Key    []Field
	Delete bool
	Upsert bool
	Fields []Field
	// MustExist forbids the Upsert to create the row.
	MustExist bool
}

// A Field is a column's new value or, if Relative, what to add to it.
type Field struct {
	Column   string
	Value    schema.Value
	Relative bool
	Bounds   schema.Bounds // for the sum
}

// Row tells the change's row from all others.
func (c *Change) Row() string { return c.Table + "\x00" + string(c.PrimaryKey()) }

// PrimaryKey returns the row's key in its primary index.
func (c *Change) PrimaryKey() schema.Row {
	values := make([]schema.Value, len(c.Key))
	for i, f := range c.Key {
		values[i] = f.Value
	}
	return schema.NewRow(values...)
}

// After returns the field's value, given the one before.
func (f Field) After(before schema.Value) (schema.Value, error) {
	if !f.Relative {
		return f.Value, nil
	}
	sum, ok := schema.AddNumbers(before.Text, f.Value.Text, +1)
	if !ok {
		return schema.Null, fmt.Errorf("column %q no longer holds a number", f.Column)
	}
	return schema.ValueOf(sum), nil
}

// MergeInto adds the records to byRow, which has one change for each Row with the
// effect of all of its own. It returns those that are new, in order.
func MergeInto(byRow map[string]*Change, records []Record) (merged []*Change, err error) {
	for _, r := range records {
		for _, next := range r.Changes {
			row := next.Row()
			if byRow[row] == nil {
				byRow[row] = &Change{Table: next.Table, Key: next.Key}
				merged = append(merged, byRow[row])
			}
			if err := byRow[row].then(next); err != nil {
				return nil, err
			}
		}
	}
	return merged, nil
}

func (c *Change) then(next Change) (err error) {
	if next.Delete {
		c.Delete, c.Upsert, c.Fields = true, false, nil
	}
	if !c.Upsert { // otherwise the row is there by now
		c.MustExist = next.MustExist
	}
	c.Upsert = c.Upsert || next.Upsert
	for _, f := range next.Fields {
		i := slices.IndexFunc(c.Fields, func(earlier Field) bool { return earlier.Column == f.Column })
		if i < 0 {
			c.Fields = append(c.Fields, f)
			continue
		}
		if f.Value, err = f.After(c.Fields[i].Value); err != nil {
			return err
		}
		f.Relative = f.Relative && c.Fields[i].Relative
		c.Fields[i] = f
	}
	return nil
}

// String describes the record for people.
func (r Record) String() string {
	list := func(fields []Field) string {
		parts := make([]string, len(fields))
		for i, f := range fields {
			switch {
			case !f.Value.Valid:
				parts[i] = f.Column + "=NULL"
			case f.Relative:
				parts[i] = f.Column + "+=" + strconv.Quote(f.Value.Text)
			default:
				parts[i] = f.Column + "=" + strconv.Quote(f.Value.Text)
			}
		}
		return strings.Join(parts, " ")
	}
	var parts []string
	for _, c := range r.Changes {
		if c.Delete {
			parts = append(parts, fmt.Sprintf("delete %s %s", c.Table, list(c.Key)))
		}
		if c.Upsert {
			parts = append(parts, fmt.Sprintf("write %s %s: %s", c.Table, list(c.Key), list(c.Fields)))
		}
	}
	return strings.Join(parts, "; ")
}
