package binlog

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/go-mysql-org/go-mysql/mysql"
	"golang.org/x/text/encoding/charmap"

	"github.com/throughline/throughline/schema"
)

// A column is what the catalog says of one.
type column struct {
	name, dataType, charset string
	unsigned                bool
	fractional              bool           // a time with fractions of a second
	width                   int            // in bytes
	labels                  []string       // of an ENUM
	key                     *schema.Column // nil unless it identifies a row's entries
}

// loggedTypes holds the types whose values can be spelled, as the log has them.
var loggedTypes = map[string]byte{
	"tinyint": mysql.MYSQL_TYPE_TINY, "smallint": mysql.MYSQL_TYPE_SHORT, "mediumint": mysql.MYSQL_TYPE_INT24,
	"int": mysql.MYSQL_TYPE_LONG, "bigint": mysql.MYSQL_TYPE_LONGLONG, "decimal": mysql.MYSQL_TYPE_NEWDECIMAL,
	"char": mysql.MYSQL_TYPE_STRING, "varchar": mysql.MYSQL_TYPE_VARCHAR, "enum": mysql.MYSQL_TYPE_STRING,
	"binary": mysql.MYSQL_TYPE_STRING, "varbinary": mysql.MYSQL_TYPE_VARCHAR, "uuid": mysql.MYSQL_TYPE_STRING,
	"date": mysql.MYSQL_TYPE_DATE, "datetime": mysql.MYSQL_TYPE_DATETIME2, "timestamp": mysql.MYSQL_TYPE_TIMESTAMP2,
}

// measurable reports whether the decoder knows the length of the column's values.
func (c *column) measurable(loggedAs byte) bool {
	switch loggedAs {
	case mysql.MYSQL_TYPE_TIMESTAMP, mysql.MYSQL_TYPE_DATETIME, mysql.MYSQL_TYPE_TIME:
		return !c.fractional // MariaDB's old format does not log their precision
	case mysql.MYSQL_TYPE_TINY, mysql.MYSQL_TYPE_SHORT, mysql.MYSQL_TYPE_INT24, mysql.MYSQL_TYPE_LONG, mysql.MYSQL_TYPE_LONGLONG,
		mysql.MYSQL_TYPE_NEWDECIMAL, mysql.MYSQL_TYPE_FLOAT, mysql.MYSQL_TYPE_DOUBLE, mysql.MYSQL_TYPE_BIT,
		mysql.MYSQL_TYPE_TIMESTAMP2, mysql.MYSQL_TYPE_DATETIME2, mysql.MYSQL_TYPE_TIME2, mysql.MYSQL_TYPE_DATE, mysql.MYSQL_TYPE_YEAR,
		mysql.MYSQL_TYPE_STRING, mysql.MYSQL_TYPE_VARCHAR, mysql.MYSQL_TYPE_VAR_STRING, mysql.MYSQL_TYPE_BLOB,
		mysql.MYSQL_TYPE_JSON, mysql.MYSQL_TYPE_GEOMETRY, mysql.MYSQL_TYPE_VECTOR:
		return true
	}
	return false // such as MariaDB's COMPRESSED columns
}

// spell returns a logged value as the database layer returns it, if that is sure.
func (c *column) spell(logged any) (text string, sure bool) {
	if _, known := loggedTypes[c.dataType]; !known {
		return "", false
	}
	switch v := logged.(type) {
	case int8:
		return c.integer(int64(v), 8)
	case int16:
		return c.integer(int64(v), 16)
	case int32:
		if c.dataType == "mediumint" {
			return c.integer(int64(v), 24)
		}
		return c.integer(int64(v), 32)
	case int64:
		if c.dataType != "enum" {
			return c.integer(v, 64)
		}
		if v >= 1 && int(v) <= len(c.labels) {
			// The catalog shows "?" for a character that it cannot hold.
			return c.labels[v-1], !strings.ContainsAny(c.labels[v-1], `\?`) && c.charset != "binary"
		}
	case uint8, uint16, uint32, uint64: // where the log has signedness
		return fmt.Sprint(v), true
	case string:
		return c.text(v)
	}
	return "", false
}

func (c *column) integer(n int64, bits int) (string, bool) {
	if c.key.Kind == schema.Bool {
		return strconv.FormatBool(n == 1), n == 0 || n == 1
	}
	if c.unsigned {
		return strconv.FormatUint(uint64(n)<<(64-bits)>>(64-bits), 10), true //nolint:gosec // the same bits
	}
	return strconv.FormatInt(n, 10), true
}

func (c *column) text(raw string) (string, bool) {
	padded := func(width int) string { return raw + strings.Repeat("\x00", max(0, width-len(raw))) }
	switch c.dataType {
	case "binary":
		return padded(c.width), true
	case "varbinary", "date", "decimal":
		return raw, true
	case "uuid":
		id := padded(16)
		return fmt.Sprintf("%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:]), true
	case "datetime", "timestamp":
		t, err := time.Parse(time.DateTime, raw)
		return t.Format(time.RFC3339Nano), err == nil
	}
	switch c.charset {
	case "utf8", "utf8mb3", "utf8mb4":
		return raw, utf8.ValidString(raw)
	case "latin1": // which is really this one
		text, err := charmap.Windows1252.NewDecoder().String(raw)
		return text, err == nil && !strings.ContainsRune(text, utf8.RuneError)
	case "ascii":
		return raw, !strings.ContainsFunc(raw, func(r rune) bool { return r >= utf8.RuneSelf })
	}
	return "", false
}

var labelPattern = regexp.MustCompile(`'((?:[^']|'')*)'`)

// labels reads a type such as enum('a','b').
func labels(columnType string) (all []string) {
	for _, m := range labelPattern.FindAllStringSubmatch(columnType, -1) {
		all = append(all, strings.ReplaceAll(m[1], "''", "'"))
	}
	return all
}
