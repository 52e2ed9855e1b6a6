package proxy

import (
	"slices"

	"github.com/throughline/throughline/schema"
)

// hash returns the mapping and row of the command's key, which must be a row key.
func (c *call) hash() (*schema.Mapping, schema.Row, error) {
	m := c.keys[0].Mapping
	if m.Value != nil {
		return nil, "", errWrongType
	}
	row, err := c.row(0)
	return m, row, err
}

// field reads a column by name. One that the mapping does not expose is NULL.
func field(m *schema.Mapping, row schema.Row, name []byte) schema.Value {
	for _, column := range m.Columns {
		if column.Name == string(name) {
			return row.At(column.Pos)
		}
	}
	return schema.Null
}

func hget(c *call) error {
	m, row, err := c.hash()
	if err != nil {
		return err
	}
	c.value(field(m, row, c.args[2]))
	return nil
}

func hmget(c *call) error {
	m, row, err := c.hash()
	if err != nil {
		return err
	}
	return c.array(len(c.args)-2, func(i int) error {
		c.value(field(m, row, c.args[2+i]))
		return nil
	})
}

func hgetall(c *call) error {
	m, row, err := c.hash()
	if err != nil {
		return err
	}
	if !row.Exists() {
		c.Map(0)
		return nil
	}
	c.values = row.AppendValues(c.values[:0])
	count := 0
	for _, column := range m.Columns {
		if c.values[column.Pos].Valid {
			count++
		}
	}
	c.Map(count)
	for _, column := range m.Columns {
		if v := c.values[column.Pos]; v.Valid {
			c.Strings(column.Name, v.Text)
		}
	}
	return nil
}

// withField gives the named column a value in fields. A column's last value wins.
func withField(fields []schema.Field, m *schema.Mapping, name []byte, v schema.Value) ([]schema.Field, error) {
	column, err := m.Column(string(name))
	if err != nil {
		return nil, err
	}
	fields = slices.DeleteFunc(fields, func(f schema.Field) bool { return f.Column == column })
	return append(fields, schema.Field{Column: column, Value: v}), nil
}

func hset(c *call) error {
	if len(c.args)%2 != 0 {
		return arityError(c.command)
	}
	m, row, err := c.hash()
	if err != nil {
		return err
	}
	var fields []schema.Field
	for pair := range slices.Chunk(c.args[2:], 2) {
		if fields, err = withField(fields, m, pair[0], schema.ValueOf(string(pair[1]))); err != nil {
			return err
		}
	}
	var added int64
	for _, f := range fields {
		if !row.At(f.Column.Pos).Valid {
			added++
		}
	}
	c.Int(added)
	return c.tx.Set(c.keys[0], fields...)
}

func hdel(c *call) error {
	m, row, err := c.hash()
	if err != nil {
		return err
	}
	var fields []schema.Field
	for _, name := range c.args[2:] {
		if fields, err = withField(fields, m, name, schema.Null); err != nil {
			return err
		}
	}
	fields = slices.DeleteFunc(fields, func(f schema.Field) bool { return !row.At(f.Column.Pos).Valid })
	c.Int(int64(len(fields)))
	if len(fields) == 0 {
		c.tx.Evict(c.keys[0], row)
		return nil // Set would insert an absent row
	}
	return c.tx.Set(c.keys[0], fields...)
}

func hincrby(c *call) error {
	delta, err := c.integer(3)
	if err != nil {
		return err
	}
	m, _, err := c.hash()
	if err != nil {
		return err
	}
	column, err := m.Column(string(c.args[2]))
	if err != nil {
		return err
	}
	return c.add(column, delta, errHashNotInteger)
}
