package proxy

import (
	"math"
	"strconv"

	"github.com/throughline/throughline/proxy/resp"
	"github.com/throughline/throughline/schema"
)

func get(c *call) error { return c.getString(0) }

func mget(c *call) error { return c.array(len(c.keys), c.getString) }

// getString replies with the i'th key as a string: its column, or its row as JSON.
func (c *call) getString(i int) error {
	row, err := c.row(i)
	if err != nil {
		return err
	}
	switch m := c.keys[i].Mapping; {
	case m.Value != nil:
		c.value(row.At(m.Value.Pos))
	case row.Exists():
		c.json = m.AppendJSON(c.json, row)
		c.Bytes(c.json)
		c.json = emptied(c.json, flushSize)
	default:
		c.Null()
	}
	return nil
}

// setString is the inverse of getString.
func (c *call) setString(i int, text []byte) error {
	key := c.keys[i]
	if column := key.Mapping.Value; column != nil {
		return c.tx.Set(key, schema.Field{Column: column, Value: schema.ValueOf(string(text))})
	}
	fields, err := key.Mapping.ParseJSON(text)
	if err != nil {
		return err
	}
	return c.tx.Set(key, fields...)
}

type setOptions struct{ nx, xx, get, keepTTL, expires bool }

func parseSetOptions(args [][]byte) (o setOptions, err error) {
	for i := 0; i < len(args); i++ {
		switch arg := args[i]; {
		case is(arg, "nx") && !o.xx:
			o.nx = true
		case is(arg, "xx") && !o.nx:
			o.xx = true
		case is(arg, "get"):
			o.get = true
		case is(arg, "keepttl") && !o.expires:
			o.keepTTL = true
		case (is(arg, "ex") || is(arg, "px") || is(arg, "exat") || is(arg, "pxat")) && !o.keepTTL && i+1 < len(args):
			o.expires = true
			i++
		default:
			return o, errSyntax
		}
	}
	return o, nil
}

func set(c *call) error {
	o, err := parseSetOptions(c.args[3:])
	if err != nil {
		return err
	}
	if o.expires {
		return errExpiry
	}
	allowed := true
	if o.nx || o.xx {
		found, err := c.exists(0)
		if err != nil {
			return err
		}
		allowed = found == o.xx
	}
	switch {
	case o.get:
		err = c.getString(0)
	case allowed:
		c.OK()
	default:
		c.Null()
	}
	if err != nil || !allowed {
		return err
	}
	return c.setString(0, c.args[2])
}

func mset(c *call) error {
	for i := range c.keys {
		if err := c.setString(i, c.args[2+2*i]); err != nil {
			return err
		}
	}
	c.OK()
	return nil
}

func incr(c *call) error { return c.addToString(1) }

func decr(c *call) error { return c.addToString(-1) }

func incrby(c *call) error {
	delta, err := c.integer(2)
	if err != nil {
		return err
	}
	return c.addToString(delta)
}

func decrby(c *call) error {
	delta, err := c.integer(2)
	if err != nil {
		return err
	}
	if delta == math.MinInt64 {
		return errDecrOverflow
	}
	return c.addToString(-delta)
}

func (c *call) addToString(delta int64) error {
	column := c.keys[0].Mapping.Value
	if column == nil {
		return errWrongType
	}
	return c.add(column, delta, errNotInteger)
}

// add adds delta to a column of the locked row, and replies with the sum. NULL
// counts as 0.
func (c *call) add(column *schema.Column, delta int64, notInteger error) error {
	row, err := c.row(0)
	if err != nil {
		return err
	}
	var old int64
	if v := row.At(column.Pos); v.Valid {
		var ok bool
		if old, ok = resp.ParseInt(v.Text); !ok {
			return notInteger
		}
	}
	sum := old + delta
	if (sum < old) != (delta < 0) {
		return errOverflow
	}
	c.Int(sum)
	return c.tx.Set(c.keys[0], schema.Field{Column: column, Value: schema.ValueOf(strconv.FormatInt(sum, 10))})
}
