package schema

import (
	"errors"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
)

// Expires says what EX, SETEX and EXPIRE do.
type Expires string

// The values of expires.
const (
	ExpiresDeny   Expires = "deny"
	ExpiresCache  Expires = "cache"  // limit the cached copy
	ExpiresColumn Expires = "column" // write Table.Expiry
)

var expiresSettings = []setting[entry]{{
	name: "column", required: "expires_at",
	read: scalar(verbatim, func(e *entry, v string) {
		e.expires = ExpiresColumn
		e.expiry = v
	}),
}}

func readExpires(r *report, n *yaml.Node, e *entry) (err error) {
	if n.Kind == yaml.MappingNode {
		readSettings(r, n, expiresSettings, e, Overrides{})
	} else if e.expires, err = parseNode(n, oneOf(ExpiresDeny, ExpiresCache)); err != nil {
		return errors.New("must be deny, cache or {column: NAME}")
	}
	return nil
}

// expire makes e's expiry column its table's.
func (r *report) expire(e *entry, t *Table) {
	line := e.lines["expires"]
	switch c := r.column(t, word{e.expiry, line}); {
	case c == nil:
	case c.Kind != Time || c.Generated || t.Primary != nil && slices.Contains(t.Primary.Columns, c):
		r.add(line, "expires needs a timestamp column that can be written, and %q (%s) is none; add one", c.Name, c.Type)
	case t.Expiry != nil && t.Expiry != c:
		r.add(line, "the rows of table %q already expire by column %q; name that one", t.Name, t.Expiry.Name)
	default:
		t.Expiry = c
	}
}

// ExpiresAt returns when row expires, if it does.
func (t *Table) ExpiresAt(row Row) (time.Time, bool) {
	if t.Expiry == nil {
		return time.Time{}, false
	}
	return ExpiryOf(row.At(t.Expiry.Pos))
}

// ExpiryOf returns the time that a value of an expiry column stands for, if any.
func ExpiryOf(v Value) (time.Time, bool) {
	if !v.Valid {
		return time.Time{}, false
	}
	at, err := time.Parse(time.RFC3339, v.Text)
	return at, err == nil || v.Text == "-infinity" || strings.HasSuffix(v.Text, " BC")
}

// Expired reports whether row is to be taken for absent at this time.
func (t *Table) Expired(row Row, now time.Time) bool {
	at, ok := t.ExpiresAt(row)
	return ok && !at.After(now)
}
