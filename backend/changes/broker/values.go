package broker

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/throughline/throughline/backend/changes"
	"github.com/throughline/throughline/schema"
)

// unavailable is Debezium's stand-in for an unchanged value that Postgres stores out of line.
const unavailable = "__debezium_unavailable_value"

// imageOf returns what values say for sure of the indexes' columns.
func imageOf(values object, indexes []*schema.Index, format schema.Format) changes.Image {
	if values == nil {
		return nil
	}
	image := changes.Image{}
	for _, x := range indexes {
		for _, c := range x.Columns {
			switch raw := values[c.Name]; {
			case raw == nil:
			case string(raw) == "null":
				if c.Nullable {
					image[c.Name] = schema.Null
				}
			default:
				if text, sure := spell(c, raw, format); sure && len(text) <= changes.MaxValue && text != unavailable {
					image[c.Name] = schema.ValueOf(text)
				}
			}
		}
	}
	return image
}

// spell turns a JSON value into the database layer's text. It is sure only where
// no setting of the connector gives the same JSON another meaning.
func spell(c *schema.Column, raw json.RawMessage, format schema.Format) (text string, sure bool) {
	quoted := raw[0] == '"'
	text = string(raw)
	if quoted && json.Unmarshal(raw, &text) != nil {
		return "", false
	}
	canal := format == schema.Canal
	sqlType := strings.ToLower(c.Type)
	switch c.Kind {
	case schema.Int:
		sure = canal || !quoted // Debezium's strings are base64, which may be all digits
	case schema.Bool, schema.UUID:
		sure = true
	case schema.Text:
		sure = quoted && !strings.ContainsRune(text, '\uFFFD')
	case schema.Bytes:
		if canal || !quoted || strings.Trim(text, "0123456789abcdefABCDEF") == "" { // it may be hex
			return "", false
		}
		bytes, err := base64.StdEncoding.DecodeString(text)
		// The binlog drops a BINARY's trailing zeros.
		return string(bytes), err == nil && (!strings.HasPrefix(sqlType, "binary") || sqlType == fmt.Sprintf("binary(%d)", len(bytes)))
	case schema.Time:
		// Debezium's numbers have no unit, and Canal's TIMESTAMP no zone.
		if canal && strings.HasPrefix(sqlType, "datetime") {
			text = strings.Replace(text, " ", "T", 1) + "Z"
		} else if canal || !strings.HasPrefix(sqlType, "timestamp") || strings.Contains(sqlType, "without") {
			return "", false
		}
		t, err := time.Parse(time.RFC3339, text)
		return t.UTC().Format(time.RFC3339Nano), err == nil && ordinary(t)
	case schema.Other:
		day, err := time.Parse(time.DateOnly, text)
		if !quoted && !canal {
			var days int64
			days, err = strconv.ParseInt(text, 10, 32)
			day = time.Unix(days*24*60*60, 0).UTC()
		}
		return day.Format(time.DateOnly), sqlType == "date" && err == nil && ordinary(day)
	case schema.Decimal, schema.Float, schema.JSON:
	}
	text, err := c.Canonical(text)
	return text, sure && err == nil
}

// ordinary leaves out what stands for a zero date, and the years in which calendars differ.
func ordinary(t time.Time) bool { return t.Unix() != 0 && t.Year() >= 1600 && t.Year() < 9999 }
