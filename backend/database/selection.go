package database

import (
	"database/sql"
	"fmt"
	"strings"

	"github.com/throughline/throughline/schema"
)

// A Selection asks for the rows of one key of a collection.
type Selection struct {
	Mapping *schema.Mapping
	Key     schema.Row
	// Limit is the most rows that Visit will take. With 0, Key is not needed, and
	// the query is only checked.
	Limit int
	// Visit gets each row, in order, until it returns false: a query's result columns,
	// or else the collection's Selected. The next row reuses the slice.
	Visit func([]schema.Field) bool
}

// OrderAndLimit returns the end of the query of a collection that has none of its own.
func (s Selection) OrderAndLimit(column func(*schema.Column) string) string {
	var terms []string
	for _, o := range s.Mapping.Collection.Order {
		terms = append(terms, column(o.Column))
		if o.Descending {
			terms[len(terms)-1] += " DESC"
		}
	}
	if terms == nil {
		return fmt.Sprint(" LIMIT ", s.Limit)
	}
	return fmt.Sprint(" ORDER BY ", strings.Join(terms, ", "), " LIMIT ", s.Limit)
}

// Where returns the condition that each of columns matches, which is none for no columns.
func Where(columns []*schema.Column, match func(i int, c *schema.Column) string) string {
	if len(columns) == 0 {
		return ""
	}
	return " WHERE " + List(columns, " AND ", match)
}

// An Output is a result column, and how to read it.
type Output struct {
	Column *schema.Column
	Decode Decoder
	// Untyped is set where the database declares no type, so that each value has its own.
	Untyped bool
}

// Outputs say how a dialect reads what it selects.
type Outputs struct {
	Decoder func(*schema.Table, *schema.Column) Decoder // of a table's column
	Result  func(*sql.ColumnType) Output                // of a query's
}

// Scan passes results to Visit, and returns their columns. One that the database
// gives no type has no Type. The caller closes results.
func (s Selection) Scan(results *sql.Rows, outputs Outputs) (columns []*schema.Column, err error) {
	types, err := results.ColumnTypes()
	if err != nil {
		return nil, err
	}
	fields := make([]schema.Field, len(types))
	dest := make([]any, len(types))
	for i, t := range types {
		var o Output
		if c := s.Mapping.Collection; c.Query == "" {
			o = Output{Column: c.Selected[i], Decode: outputs.Decoder(s.Mapping.Table, c.Selected[i])}
		} else {
			o = outputs.Result(t)
			if !o.Untyped {
				o.Column.Type = strings.ToLower(t.DatabaseTypeName())
			}
		}
		columns = append(columns, o.Column)
		dest[i] = &outputCell{o, &fields[i]}
	}
	for results.Next() {
		if err := results.Scan(dest...); err != nil || !s.Visit(fields) {
			return columns, err
		}
	}
	return columns, results.Err()
}

type outputCell struct {
	Output
	field *schema.Field
}

func (c *outputCell) Scan(src any) error {
	*c.field = schema.Field{Column: c.Column}
	if src == nil {
		return nil
	}
	c.field.Value = schema.ValueOf(c.Decode(src))
	if c.Untyped {
		switch src.(type) {
		case int64, float64:
			c.Column.Kind = schema.Float
		case []byte:
			c.Column.Kind = schema.Bytes
		default:
			c.Column.Kind = schema.Text
		}
	}
	return nil
}
