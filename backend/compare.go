package backend

import (
	"context"
	"fmt"
	"strings"

	"github.com/throughline/throughline/backend/cache"
	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/schema"
)

// A Finding is a wrong entry. It holds no value but the key's.
type Finding struct {
	Table   string
	Key     string // such as id="7"
	Problem string
}

const damaged = "the entry is damaged"

// A verdict is an entry and how it compares with the database.
type verdict struct {
	cache.Stored
	index   *index           // nil if the name is of no known row or alias
	columns []*schema.Column // of key
	key     schema.Row       // in index or in a collection; empty if the entry does not tell
	problem string           // empty if it is right
}

func (v *verdict) finding() Finding {
	table := cache.TableOf(v.Name)
	f := Finding{Table: table, Key: fmt.Sprintf("entry %q", v.Name[len(cache.Prefix(table)):]), Problem: v.problem}
	if v.key != "" {
		f.Key = database.List(v.columns, ", ", func(i int, c *schema.Column) string {
			return fmt.Sprintf("%s=%q", c.Name, v.key.At(i).Text)
		})
	}
	return f
}

// compare reads entries from Redis, and then their rows with one query for each index.
func (s *Store) compare(ctx context.Context, names []string) ([]*verdict, error) {
	stored, err := s.cache.Inspect(names)
	if err != nil {
		return nil, err
	}
	verdicts := make([]*verdict, len(stored))
	rows, absences := map[*index][]*verdict{}, map[*index][]*verdict{}
	for i, e := range stored {
		v := &verdict{Stored: e}
		verdicts[i] = v
		isRow, c := s.identify(v), s.collectionOf(v.Name)
		if v.index != nil {
			v.columns = v.index.Columns
		}
		switch a := alias(v.Value); {
		case v.Condition == cache.Damaged:
			v.problem = damaged
		case v.Condition != cache.Served:
		case c != nil:
			if err := c.compare(ctx, v); err != nil {
				return nil, err
			}
		case v.index == nil: // a version, which no row decides
			v.Condition = cache.Idle
		case isRow:
			rows[v.index] = append(rows[v.index], v)
		case (a.primary() == "" || v.index.exact) && v.index.name(a.key()) != v.Name:
			v.problem = damaged
		case a.primary() == "":
			v.key = a.key()
			absences[v.index] = append(absences[v.index], v)
		default: // each read checks it against its row
			v.Condition = cache.Idle
		}
	}

	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	for x, some := range rows {
		if err := judge(ctx, x.loadRows, some, func(v *verdict) string { return v.Value }); err != nil {
			return nil, err
		}
	}
	for x, some := range absences {
		if err := x.compareAbsences(ctx, some); err != nil {
			return nil, err
		}
	}
	return verdicts, nil
}

// identify sets v's index, and the key of a row.
func (s *Store) identify(v *verdict) (isRow bool) {
	for _, x := range s.indexes {
		if key, ok := strings.CutPrefix(v.Name, x.rowPrefix); ok {
			v.index, v.key = x.primary, schema.Row(key)
			return true
		}
		if strings.HasPrefix(v.Name, x.aliasPrefix) {
			v.index = x
		}
	}
	return false
}

// compareAbsences judges aliases that point nowhere.
func (x *index) compareAbsences(ctx context.Context, all []*verdict) error {
	version, err := x.store.cache.Inspect([]string{x.versionName})
	if err != nil {
		return err
	}
	var believed []*verdict
	for _, v := range all {
		if x.exact || version[0].Condition == cache.Served && version[0].Value == alias(v.Value).version() {
			believed = append(believed, v)
		} else {
			v.Condition = cache.Idle
		}
	}
	return judge(ctx, x.loadAnySpelling, believed, func(*verdict) string { return "" })
}

// judge sets the problem of each entry whose cached row is not what load finds.
func judge(ctx context.Context, load cache.Load, verdicts []*verdict, cachedRow func(*verdict) string) error {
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
			v.problem = "cached as absent, but the row exists"
		case actual == "":
			v.problem = "cached, but there is no such row"
		default:
			v.problem = "differs from the database"
		}
	}
	return nil
}
