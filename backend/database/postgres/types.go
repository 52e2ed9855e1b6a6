package postgres

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"math"
	"strings"
	"unicode/utf8"

	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/schema"
)

// A column says how values travel to and from one column.
type column struct {
	base     string // its type, without domains and lengths
	output   string // the expression to select
	decode   database.Decoder
	maxBytes int // for the types that cut longer input short without a word
	sequence *sequence
}

// A builtin is what sets one of PostgreSQL's own types apart. Outputs do not
// depend on the server's settings, but for DateStyle, which lib/pq fixes.
type builtin struct {
	kind     schema.Kind
	bits     int
	exact    bool
	output   string
	decode   database.Decoder
	maxBytes int
}

var builtins = map[string]builtin{
	"int2":        {kind: schema.Int, bits: 16, exact: true},
	"int4":        {kind: schema.Int, bits: 32, exact: true},
	"int8":        {kind: schema.Int, bits: 64, exact: true},
	"bool":        {kind: schema.Bool, exact: true},
	"bytea":       {kind: schema.Bytes, exact: true},
	"uuid":        {kind: schema.UUID, exact: true},
	"text":        {kind: schema.Text, exact: true},
	"varchar":     {kind: schema.Text, exact: true},
	"bpchar":      {kind: schema.Text},
	"name":        {kind: schema.Text, maxBytes: 63},
	"char":        {kind: schema.Text, maxBytes: 1},
	"numeric":     {kind: schema.Decimal},
	"float4":      {kind: schema.Float, output: "float4send(%s)", decode: decodeFloat},
	"float8":      {kind: schema.Float, output: "float8send(%s)", decode: decodeFloat},
	"json":        {kind: schema.JSON},
	"jsonb":       {kind: schema.JSON},
	"timestamp":   {kind: schema.Time, output: "%s::text", decode: decodeTime},
	"timestamptz": {kind: schema.Time, output: "(%s AT TIME ZONE 'UTC')::text", decode: decodeTime},
	"date":        {kind: schema.Other, output: "%s::text"},
	"time":        {kind: schema.Other, output: "%s::text"},
	"timetz":      {kind: schema.Other, output: "%s::text"},
}

// pinned prints a value under fixed settings, for the types that may hold
// times, floats or bytes inside. An array's elements are evaluated in order, so
// the settings are back before a default or a trigger can see them.
const pinned = `(ARRAY[set_config('TimeZone', 'UTC', true), set_config('IntervalStyle', 'postgres', true), ` +
	`set_config('extra_float_digits', '3', true), set_config('bytea_output', 'hex', true), %s::text, ` +
	`set_config('TimeZone', NULL, true), set_config('IntervalStyle', NULL, true), ` +
	`set_config('extra_float_digits', NULL, true), set_config('bytea_output', NULL, true)])[5]`

// typeOf describes the column's base type.
func typeOf(a attribute) builtin {
	b, ok := builtins[a.Builtin]
	switch {
	case ok:
	case a.Category == "S": // citext
		b.kind = schema.Text
	case strings.ContainsAny(a.Element, "BEINSV"): // booleans, enums, addresses, numbers, strings, bits
		b.kind = schema.Other
	default:
		b = builtin{kind: schema.Other, output: pinned}
	}
	if b.output == "" {
		b.output = "%s"
	}
	if b.decode == nil {
		b.decode = database.Decode
	}
	return b
}

func decodeFloat(src any) string {
	raw, _ := src.([]byte)
	if len(raw) == 4 {
		return database.FormatFloat(float64(math.Float32frombits(binary.BigEndian.Uint32(raw))), 32)
	}
	return database.FormatFloat(math.Float64frombits(binary.BigEndian.Uint64(raw)), 64)
}

// decodeTime takes a UTC time without its zone. Those that RFC 3339 cannot
// express keep the database's form, with a zone so that they read back the same.
func decodeTime(src any) string {
	text := database.Decode(src)
	if ancient, ok := strings.CutSuffix(text, " BC"); ok {
		return ancient + "+00 BC"
	}
	switch day, clock, ok := strings.Cut(text, " "); {
	case !ok:
		return text // infinity
	case len(day) > len("2006-01-02"):
		return text + "+00"
	default:
		return day + "T" + clock + "Z"
	}
}

func appendElement(dst []byte, c *schema.Column, text string) []byte {
	dst = append(dst, '"')
	if c.Kind == schema.Bytes {
		return append(hex.AppendEncode(append(dst, `\\x`...), []byte(text)), '"')
	}
	for {
		at := strings.IndexAny(text, `"\`)
		if at < 0 {
			return append(append(dst, text...), '"')
		}
		dst = append(append(dst, text[:at]...), '\\', text[at])
		text = text[at+1:]
	}
}

// check refuses the values that cannot be sent, or that would be cut short.
func (t *table) check(columns []*schema.Column, rows ...schema.Row) error {
	for i, c := range columns {
		if c.Kind == schema.Bytes {
			continue
		}
		limit := t.columns[c.Name].maxBytes
		for _, row := range rows {
			switch text := row.At(i).Text; {
			case !utf8.ValidString(text) || strings.Contains(text, "\x00"):
				return database.Reject("text must be valid UTF-8 without NUL bytes", c.Name)
			case limit > 0 && len(text) > limit:
				return database.Reject(fmt.Sprintf("value too long for type %s", c.Type), c.Name)
			}
		}
	}
	return nil
}
