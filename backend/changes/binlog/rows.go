package binlog

import (
	"context"
	"reflect"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/throughline/throughline/backend/changes"
	"github.com/throughline/throughline/schema"
)

// rows adds the events for e, whose rows decode fills in. covered tells the
// tables that need no more.
func (c *interpreter) rows(ctx context.Context, e *replication.RowsEvent, decode func() error, covered func(string) bool, add func(changes.Event)) error {
	t, err := c.tables.Get(ctx, name{string(e.Table.Schema), string(e.Table.Table)})
	if t == nil {
		return err
	}
	deletes := e.Type() == replication.EnumRowsEventTypeDelete
	updates := e.ColumnBitmap2 != nil
	needed := !covered(t.id) || updates && t.cascades != nil
	decoded := needed && t.matches(e.Table) && decode() == nil
	for _, cascade := range t.cascades {
		if deletes && cascade.OnDelete || updates && cascade.OnUpdate != nil && (!decoded || t.alters(e, cascade.OnUpdate)) {
			for _, id := range cascade.Tables {
				add(changes.Event{Table: id})
			}
		}
	}
	switch {
	case !t.delivered:
	case !decoded || !t.named:
		add(changes.Event{Table: t.id})
	case updates:
		for i := 0; i < len(e.Rows); i += 2 {
			before := t.image(e, i, nil)
			add(changes.Event{Table: t.id, Before: before, After: t.image(e, i+1, before)})
		}
	case deletes:
		for i := range e.Rows {
			add(changes.Event{Table: t.id, Before: t.image(e, i, nil)})
		}
	default:
		for i := range e.Rows {
			add(changes.Event{Table: t.id, After: t.image(e, i, nil)})
		}
	}
	return nil
}

// matches reports whether the catalog can be describing the logged table, and its
// rows can be decoded for sure. One misread length shifts all values after it.
func (t *table) matches(logged *replication.TableMapEvent) bool {
	return slices.EqualFunc(t.columns, logged.ColumnType, func(c column, loggedAs byte) bool {
		want, known := loggedTypes[c.dataType]
		return c.measurable(loggedAs) && (c.key == nil || !known || want == loggedAs)
	})
}

// image returns the keys in e's i'th row. A column that a MINIMAL image skips
// is as it was before.
func (t *table) image(e *replication.RowsEvent, i int, before changes.Image) changes.Image {
	image := changes.Image{}
	for at := range t.columns {
		c := &t.columns[at]
		switch logged := e.Rows[i][at]; {
		case c.key == nil:
		case slices.Contains(e.SkippedColumns[i], at):
			if v, known := before[c.name]; known {
				image[c.name] = v
			}
		case logged == nil:
			image[c.name] = schema.Value{}
		default:
			if text, sure := c.spell(logged); sure && len(text) <= changes.MaxValue {
				image[c.name] = schema.ValueOf(strings.Clone(text)) // or it would keep the whole event alive
			}
		}
	}
	return image
}

// alters reports whether an update may change one of the named columns.
func (t *table) alters(e *replication.RowsEvent, names []string) bool {
	for _, name := range names {
		at := slices.IndexFunc(t.columns, func(c column) bool { return strings.EqualFold(c.name, name) })
		if at < 0 {
			return true
		}
		for i := 0; i < len(e.Rows); i += 2 {
			if !slices.Contains(e.SkippedColumns[i+1], at) &&
				(slices.Contains(e.SkippedColumns[i], at) || !reflect.DeepEqual(e.Rows[i][at], e.Rows[i+1][at])) {
				return true
			}
		}
	}
	return false
}
