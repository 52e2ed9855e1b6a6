package rows

import (
	"context"
	"fmt"
	"strings"

	"github.com/throughline/throughline/backend/cache"
	"github.com/throughline/throughline/backend/cache/shared"
	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/schema"
)

// This file compares stored entries with the database, for an audit.

const damaged = "the entry is damaged"

// A Verdict is an entry and how it compares with the database.
type Verdict struct {
	shared.Inspected
	Problem string // empty if it is right

	index   *index           // nil if the name is of no known row or alias
	columns []*schema.Column // of key
	key     schema.Row       // in index or in a collection; empty if the entry does not tell
}

// Key describes the entry, such as id="7", with no value but the key's.
func (v *Verdict) Key() string {
	if v.key == "" {
		return fmt.Sprintf("entry %q", strings.TrimPrefix(v.Name, shared.Prefix(shared.TableOf(v.Name))))
	}
	return database.List(v.columns, ", ", func(i int, c *schema.Column) string {
		return fmt.Sprintf("%s=%q", c.Name, v.key.At(i).Text)
	})
}

// Compare reads entries from Redis, and then their rows with one query for each index.
func (r *Reader) Compare(ctx context.Context, inspector shared.Inspector, names []string) ([]*Verdict, error) {
	stored, err := inspector.Inspect(names)
	if err != nil {
		return nil, err
	}
	verdicts := make([]*Verdict, len(stored))
	rows, absences := map[*index][]*Verdict{}, map[*index][]*Verdict{}
	for i, e := range stored {
		v := &Verdict{Inspected: e}
		verdicts[i] = v
		isRow := r.rows.identify(v)
		c := r.collections.identify(v.Name)
		switch a := alias(v.Value); {
		case v.Condition == shared.Damaged:
			v.Problem = damaged
		case v.Condition != shared.Served:
		case c != nil:
			if err := c.compare(ctx, inspector, v); err != nil {
				return nil, err
			}
		case v.index == nil: // a version, which no row decides
			v.Condition = shared.Idle
		case isRow:
			rows[v.index] = append(rows[v.index], v)
		case (a.primary() == "" || v.index.exact) && v.index.Name(a.key()) != v.Name:
			v.Problem = damaged
		case a.primary() == "":
			v.key = a.key()
			absences[v.index] = append(absences[v.index], v)
		default: // each read checks it against its row
			v.Condition = shared.Idle
		}
	}

	ctx, cancel := context.WithTimeout(ctx, r.env.Timeout)
	defer cancel()
	for x, some := range rows {
		if err := judge(ctx, x.loadRows, some, func(v *Verdict) string { return v.Value }); err != nil {
			return nil, err
		}
	}
	for x, some := range absences {
		if err := x.compareAbsences(ctx, inspector, some); err != nil {
			return nil, err
		}
	}
	return verdicts, nil
}

// identify sets v's index, and the key of a row.
func (k *rowKeys) identify(v *Verdict) (isRow bool) {
	for _, x := range k.indexes {
		if key, ok := strings.CutPrefix(v.Name, x.rowPrefix); ok && x.primary != nil {
			v.index, v.columns, v.key = x.primary, x.primary.Columns, schema.Row(key)
			return true
		}
		if strings.HasPrefix(v.Name, x.aliasPrefix) {
			v.index, v.columns = x, x.Columns
		}
	}
	return false
}

// compareAbsences judges aliases that point nowhere.
func (x *index) compareAbsences(ctx context.Context, inspector shared.Inspector, all []*Verdict) error {
	version, err := inspector.Inspect([]string{x.versionName})
	if err != nil {
		return err
	}
	var believed []*Verdict
	for _, v := range all {
		if x.exact || version[0].Condition == shared.Served && version[0].Value == alias(v.Value).version() {
			believed = append(believed, v)
		} else {
			v.Condition = shared.Idle
		}
	}
	return judge(ctx, x.loadAnySpelling, believed, func(*Verdict) string { return "" })
}

// judge sets the problem of each entry whose cached row is not what load finds.
func judge(ctx context.Context, load cache.Load, verdicts []*Verdict, cachedRow func(*Verdict) string) error {
	if len(verdicts) == 0 {
		return nil
	}
	entries := make([]*cache.Entry, len(verdicts))
	for i, v := range verdicts {
		entries[i] = &cache.Entry{Key: v.key}
	}
	if err := load(ctx, entries); err != nil {
		return err
	}
	for i, v := range verdicts {
		switch cached, actual := cachedRow(v), entries[i].Value; {
		case cached == actual:
		case cached == "":
			v.Problem = "cached as absent, but the row exists"
		case actual == "":
			v.Problem = "cached, but there is no such row"
		default:
			v.Problem = "differs from the database"
		}
	}
	return nil
}

// identify returns the collection that an entry is a key of, or nil.
func (k *collectionKeys) identify(name string) *collection {
	for _, c := range k.all {
		if strings.HasPrefix(name, c.prefix) {
			return c
		}
	}
	return nil
}

// compare judges a stored key, unless no read would serve it.
func (c *collection) compare(ctx context.Context, inspector shared.Inspector, v *Verdict) error {
	stored := snapshot(v.Value)
	e := c.entry(c.uncached, stored.key())
	if e.Name != v.Name {
		v.Problem = damaged
		return nil
	}
	current := c.versionsOf(e.Key, &entrySet{}, nil)
	inspected, err := inspector.Inspect(namesOf(current))
	if err != nil {
		return err
	}
	for i, version := range inspected {
		current[i].Value = version.Value
	}
	if !stored.holds(current.stamp()) {
		v.Condition = shared.Idle
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, c.env.Timeout)
	defer cancel()
	if err := c.query(ctx, e, ""); err != nil {
		return err
	}
	v.columns, v.key = c.mapping.Index.Columns, e.Key
	if actual := snapshot(e.Value); actual.members() != stored.members() || actual.exceeds() != stored.exceeds() {
		v.Problem = "the members of " + c.mapping.Pattern + " differ from the database"
	}
	return nil
}
