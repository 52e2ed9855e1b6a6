package schema

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
)

// Canonical checks a client's text for the column, and normalises what it can
// be sure of. For Int, Text, Bool, Bytes and UUID that is everything: all
// spellings of a value give one text. The rest is left to the database.
func (c *Column) Canonical(text string) (string, error) {
	if c.Kind != Bytes && !utf8.ValidString(text) {
		return "", c.takes("valid UTF-8")
	}
	trimmed := strings.Trim(text, " \t\n\v\f\r")
	switch c.Kind {
	case Int:
		return c.canonicalInt(trimmed)
	case Decimal, Float:
		return c.canonicalNumber(trimmed)
	case Bool:
		return c.canonicalBool(trimmed)
	case UUID:
		id, ok := canonicalUUID(text)
		if !ok {
			return "", c.takes("a UUID")
		}
		return string(id[:]), nil
	case JSON:
		if !json.Valid([]byte(text)) {
			return "", c.takes("valid JSON")
		}
	case Time:
		t, err := time.Parse(time.RFC3339, trimmed)
		t = t.UTC()
		if err == nil && t.Year() >= 1 && t.Year() <= 9999 {
			return t.Format(time.RFC3339Nano), nil
		}
	case Text, Bytes, Other:
	}
	return text, nil
}

func (c *Column) takes(what string) error {
	return fmt.Errorf("column %q (%s) takes %s", c.Name, c.Type, what)
}

func (c *Column) bits() int { return cmp.Or(c.Bits, 64) }

func (c *Column) canonicalInt(text string) (string, error) {
	n, err := strconv.ParseInt(text, 10, c.bits())
	if err == nil && (n >= 0 || !c.Unsigned) {
		return strconv.FormatInt(n, 10), nil
	}
	most := uint64(math.MaxUint64) >> (64 - c.bits())
	if !c.Unsigned {
		return "", c.takes(fmt.Sprintf("an integer from -%d to %d", most/2+1, most/2))
	}
	u, err := strconv.ParseUint(strings.TrimPrefix(text, "+"), 10, c.bits())
	if err != nil {
		return "", c.takes(fmt.Sprintf("an integer from 0 to %d", most))
	}
	return strconv.FormatUint(u, 10), nil
}

func (c *Column) canonicalBool(text string) (string, error) {
	if v, ok := truth[strings.ToLower(text)]; ok {
		return strconv.FormatBool(v), nil
	}
	if c.Bits == 0 {
		return "", c.takes("true or false")
	}
	digits, err := c.canonicalInt(text)
	if err != nil {
		return "", fmt.Errorf("%w, or true or false", err)
	}
	if v, ok := truth[digits]; ok {
		return strconv.FormatBool(v), nil
	}
	return digits, nil
}

var (
	number     = regexp.MustCompile(`^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$`)
	notNumbers = map[string]string{
		"nan": "NaN",
		"inf": "Infinity", "+inf": "Infinity", "infinity": "Infinity", "+infinity": "Infinity",
		"-inf": "-Infinity", "-infinity": "-Infinity",
	}
	// truth holds the spellings that Postgres takes for a boolean.
	truth = map[string]bool{
		"1": true, "t": true, "tr": true, "tru": true, "true": true, "y": true, "ye": true, "yes": true, "on": true,
		"0": false, "f": false, "fa": false, "fal": false, "fals": false, "false": false, "n": false, "no": false, "of": false, "off": false,
	}
)

// canonicalNumber keeps the digits: scale and rounding are the database's.
func (c *Column) canonicalNumber(text string) (string, error) {
	if name, ok := notNumbers[strings.ToLower(text)]; ok {
		return name, nil
	}
	if !number.MatchString(text) {
		return "", c.takes("a number")
	}
	if c.Kind == Float {
		if _, err := strconv.ParseFloat(text, 64); err != nil {
			return "", c.takes("a number within its range")
		}
	}
	return strings.TrimPrefix(text, "+"), nil
}

// canonicalUUID takes what Postgres does: 32 hex digits in either case, perhaps
// in braces, with a hyphen allowed after any group of four.
func canonicalUUID[T string | []byte](text T) (id [36]byte, ok bool) {
	if len(text) > 2 && text[0] == '{' && text[len(text)-1] == '}' {
		text = text[1 : len(text)-1]
	}
	out := id[:0]
	for digit := range 32 {
		if digit > 0 && digit%4 == 0 {
			if len(text) > 0 && text[0] == '-' {
				text = text[1:]
			}
			if digit >= 8 && digit <= 20 {
				out = append(out, '-')
			}
		}
		if len(text) == 0 {
			return id, false
		}
		switch b := text[0]; {
		case '0' <= b && b <= '9', 'a' <= b && b <= 'f':
			out = append(out, b)
		case 'A' <= b && b <= 'F':
			out = append(out, b-'A'+'a')
		default:
			return id, false
		}
		text = text[1:]
	}
	return id, len(text) == 0
}
