package schema

import (
	"errors"
	"fmt"
	"math"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
)

// ErrUnforeseen means that only the database can tell what it makes of a value.
var ErrUnforeseen = errors.New("only the database can check this value")

var (
	sized = regexp.MustCompile(`^[a-z ]+\((\d+)(?:, ?(\d+))?\)`)
	// MySQL's limits in bytes, where the type's name is all there is.
	namedSizes = map[string]int{"tinytext": 1<<8 - 1, "tinyblob": 1<<8 - 1, "blob": 1<<16 - 1, "mediumtext": 1<<24 - 1, "mediumblob": 1<<24 - 1}
)

// Foresee returns a Canonical text as the database will store it, for a write
// that is acknowledged before the database sees it. It checks the column's type,
// and not its constraints.
func (c *Column) Foresee(text string) (string, error) {
	if c.Kind == Int || c.Kind == Bool || c.Kind == UUID {
		return text, nil
	}
	name := strings.ToLower(c.Type)
	size := 0
	scale := 0
	if m := sized.FindStringSubmatch(name); m != nil {
		size, _ = strconv.Atoi(m[1])
		scale, _ = strconv.Atoi(m[2])
	}
	switch c.Kind {
	case Text, Bytes:
		length := len(text)
		if c.Kind == Text && size > 0 {
			length = utf8.RuneCountInString(text)
		}
		if limit := max(size, namedSizes[name]); limit > 0 && length > limit {
			return "", c.takes(fmt.Sprint("a length of at most ", limit))
		}
		padded := size > 0 && !strings.Contains(name, "var")
		if !padded && (c.Kind == Bytes || !strings.Contains(text, "\x00")) {
			return text, nil
		}
	case Decimal:
		if n, ok := parseExact(text); ok && size > 0 {
			text = n.FloatString(scale)
			if whole, _, _ := strings.Cut(strings.TrimLeft(text, "-0"), "."); len(whole) > size-scale {
				return "", c.takes(fmt.Sprintf("at most %d digits before the point", size-scale))
			}
		}
		if plainNumber.MatchString(text) && (text[0] != '-' || !c.Unsigned && strings.Trim(text, "-0.") != "") {
			return text, nil
		}
	case Float:
		// Within this range every database prints the same digits, in single precision too.
		if f, _ := strconv.ParseFloat(text, 64); size == 0 && (f == 0 || math.Abs(f) >= 1e-4 && math.Abs(f) < 1e15) {
			bits := 64
			if name == "real" || name == "float" {
				bits = 32
			}
			return strconv.FormatFloat(f, 'f', -1, bits), nil
		}
	case Time:
		if t, err := time.Parse(time.RFC3339, text); err == nil {
			return t.Round(time.Microsecond).Format(time.RFC3339Nano), nil
		}
	case JSON:
		return text, nil
	default:
		if _, err := time.Parse(time.DateOnly, text); err == nil && name == "date" {
			return text, nil
		}
	}
	return "", ErrUnforeseen
}

var (
	plainNumber  = regexp.MustCompile(`^-?(0|[1-9]\d*)(\.\d+)?$`)
	hugeExponent = regexp.MustCompile(`[eE][+-]?\d{4}`)
)

func parseExact(text string) (*big.Rat, bool) {
	if !number.MatchString(text) || hugeExponent.MatchString(text) {
		return nil, false
	}
	return new(big.Rat).SetString(text)
}

// AddNumbers returns a + sign×b exactly, or false if one is no number. An empty one is 0.
func AddNumbers(a, b string, sign int64) (string, bool) {
	if b == "" {
		return a, true
	} else if a == "" {
		a = "0"
	}
	x, errA := strconv.ParseInt(a, 10, 62)
	y, errB := strconv.ParseInt(b, 10, 62)
	if errA == nil && errB == nil {
		return strconv.FormatInt(x+sign*y, 10), true
	}
	p, okA := parseExact(a)
	q, okB := parseExact(b)
	if !okA || !okB {
		return "", false
	}
	p.Add(p, q.Mul(q, big.NewRat(sign, 1)))
	digits, _ := p.FloatPrec()
	return p.FloatString(digits), true
}
