package sqlite

import (
	"encoding/json"
	"errors"
	"math"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/schema"
)

// A column holds values to its declared type.
type column struct {
	kind             schema.Kind
	precision, scale int  // of a Decimal; precision 0 sets no limits
	untyped          bool // SQLite converts nothing, so 7 and '7' differ
	linked           bool // by a foreign key
}

var (
	errInvalid = errors.New("invalid value")
	errRange   = errors.New("value out of range")
	errInexact = errors.New("SQLite would not keep this number as it is")

	decimalType = regexp.MustCompile(`^(?:DEC|DECIMAL|NUMERIC|NUMBER)\b\s*(?:\(\s*(\d{1,3})\s*(?:,\s*(\d{1,3})\s*)?\))?`)
	number      = regexp.MustCompile(`^[-+]?(\d{1,400}\.?\d{0,400}|\.\d{1,400})([eE][-+]?\d{1,3})?$`)
)

// typeOf follows SQLite's rules of affinity, and then the usual type names.
func typeOf(declared string) *column {
	declared = strings.ToUpper(declared)
	has := func(words ...string) bool {
		return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(declared, word) })
	}
	switch digits := decimalType.FindStringSubmatch(declared); {
	case has("POINT", "INTERVAL"):
	case has("INT"):
		return &column{kind: schema.Int}
	case has("CHAR", "CLOB", "TEXT"):
		return &column{kind: schema.Text}
	case has("BLOB", "BINARY", "BYTEA"):
		return &column{kind: schema.Bytes}
	case has("REAL", "FLOAT", "DOUBLE"):
		return &column{kind: schema.Float}
	case has("BOOL"):
		return &column{kind: schema.Bool}
	case has("JSON"):
		return &column{kind: schema.JSON}
	case has("DATETIME", "TIMESTAMP"):
		return &column{kind: schema.Time}
	case digits != nil:
		precision, _ := strconv.Atoi(digits[1])
		scale, _ := strconv.Atoi(digits[2])
		return &column{kind: schema.Decimal, precision: precision, scale: scale}
	}
	return &column{kind: schema.Other, untyped: declared == "" || declared == "ANY"}
}

// decode returns a stored value that is not of the column's type as it is.
func (c *column) decode(src any) string {
	text := database.Decode(src)
	switch c.kind {
	case schema.Bool:
		if b, err := strconv.ParseBool(text); err == nil {
			return strconv.FormatBool(b)
		}
	case schema.Decimal:
		if f, ok := src.(float64); ok && c.precision == 0 && !math.IsInf(f, 0) {
			return strconv.FormatFloat(f, 'f', -1, 64)
		}
		return c.round(text)
	case schema.Time:
		if t, ok := parseTime(text); ok {
			return t.Format(time.RFC3339Nano)
		}
	default:
	}
	return text
}

// round gives a number the column's scale.
func (c *column) round(text string) string {
	if c.precision == 0 || !number.MatchString(text) {
		return text
	}
	exact, _ := new(big.Rat).SetString(text)
	rounded := exact.FloatString(c.scale)
	if strings.Trim(rounded, "-0.") == "" {
		return strings.TrimPrefix(rounded, "-")
	}
	return rounded
}

// encode returns what to store for text.
func (c *column) encode(text string) (any, error) {
	switch c.kind {
	case schema.Int:
		if n, err := strconv.ParseInt(text, 10, 64); err == nil {
			return n, nil
		}
	case schema.Bool:
		if b, err := strconv.ParseBool(text); err == nil {
			return b, nil
		}
	case schema.Float:
		if f, err := strconv.ParseFloat(text, 64); err == nil && !math.IsNaN(f) { // NaN would become NULL
			return f, nil
		}
	case schema.Decimal:
		text = c.round(text)
		whole, _, _ := strings.Cut(strings.TrimLeft(text, "-0"), ".")
		if c.precision > 0 && number.MatchString(text) && len(whole) > c.precision-c.scale {
			return nil, errRange
		}
		return exactNumber(text)
	case schema.Time:
		if t, ok := parseTime(text); ok {
			return t.Format(timeLayouts[0]), nil
		}
		return exactNumber(text) // Unix time or a Julian day
	case schema.JSON:
		if number.MatchString(strings.TrimSpace(text)) {
			return exactNumber(strings.TrimSpace(text))
		}
		if json.Valid([]byte(text)) {
			return text, nil
		}
	case schema.Bytes:
		return append([]byte{}, text...), nil
	case schema.Other:
		return c.encodeLoose(text)
	default:
		return text, nil
	}
	return nil, errInvalid
}

// encodeLoose stores a number as one if it reads back the same. Other text that
// looks like a number, such as 007, survives only in an untyped column.
func (c *column) encodeLoose(text string) (any, error) {
	switch n, err := exactNumber(text); {
	case err == nil && database.Decode(n) == text:
		return n, nil
	case !utf8.ValidString(text):
		return []byte(text), nil
	case !c.untyped && number.MatchString(strings.TrimSpace(text)):
		return nil, errInexact
	}
	return text, nil
}

// exactNumber returns the integer or float that reads back as text's value.
func exactNumber(text string) (any, error) {
	if !number.MatchString(text) {
		return nil, errInvalid
	}
	exact, _ := new(big.Rat).SetString(text)
	if exact.IsInt() && exact.Num().IsInt64() {
		return exact.Num().Int64(), nil
	}
	f, _ := exact.Float64()
	if back, ok := new(big.Rat).SetString(strconv.FormatFloat(f, 'e', -1, 64)); !ok || back.Cmp(exact) != 0 {
		return nil, errInexact
	}
	return f, nil
}

// timeLayouts are the ways that programs store a UTC time. The first is written
// here, since it sorts with CURRENT_TIMESTAMP.
var timeLayouts = []string{
	"2006-01-02 15:04:05.999999999", "2006-01-02 15:04:05.000", "2006-01-02 15:04:05.000000", "2006-01-02 15:04:05.999999999-07:00",
	time.RFC3339Nano, "2006-01-02T15:04:05.000Z", "2006-01-02T15:04:05.999999999",
}

// parseTime reads the forms that SQLite's date functions do: UTC unless they say otherwise.
func parseTime(text string) (time.Time, bool) {
	text = strings.Replace(text, " ", "T", 1)
	for _, layout := range []string{"2006-01-02T15:04:05", time.RFC3339, "2006-01-02T15:04", "2006-01-02T15:04Z07:00", time.DateOnly} {
		if t, err := time.Parse(layout, text); err == nil {
			return t.UTC(), true
		}
	}
	return time.Time{}, false
}

// spellings is the number of ways that one key may be stored.
func (c *column) spellings() int {
	switch {
	case c.kind == schema.Time:
		return len(timeLayouts)
	case c.untyped || c.kind == schema.Bytes:
		return 2
	}
	return 1
}

// appendSpellings appends them, as NULLs if the key cannot be of the column's type.
func (c *column) appendSpellings(args []any, key schema.Value) []any {
	args = append(args, make([]any, c.spellings())...)
	spellings := args[len(args)-c.spellings():]
	if !key.Valid {
		return args
	}
	switch {
	case c.kind == schema.Decimal:
		spellings[0], _ = exactNumber(key.Text) // unrounded: 3.501 is not the key 3.50
	case c.untyped || c.kind == schema.Bytes:
		spellings[1] = key.Text
		fallthrough
	default:
		spellings[0], _ = c.encode(key.Text)
	}
	if c.kind == schema.Time {
		t, ok := parseTime(key.Text)
		for i, layout := range timeLayouts {
			text := t.Format(layout)
			if back, _ := parseTime(text); ok && back.Equal(t) {
				spellings[i] = text
			}
		}
	}
	return args
}
