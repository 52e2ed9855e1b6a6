package backend

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/throughline/throughline/backend/behind"
	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/backend/repair"
	"github.com/throughline/throughline/schema"
)

// This file is the flusher's side of the database: it applies each record once.

// flush applies records in order, and makes a dead letter of each that the
// database rejects, found by halving.
func (f *flusher) flush(ctx context.Context, records []behind.Record) error {
	err := f.once(ctx, records, f.apply)
	half, slow := len(records)/2, errors.Is(err, errSlow)
	if !isRefusal(err) && !errors.Is(err, database.ErrConflict) && (!slow || half == 0) {
		return err
	}
	if half > 0 {
		if err := f.flush(ctx, records[:half]); err != nil {
			return err
		}
		return f.flush(ctx, records[half:])
	}
	clear(f.tables) // it may be the table that has changed
	clear(f.indexes)
	rejection := f.once(ctx, records, f.applyInOrder)
	// A duplicate that comes twice is no lost race.
	if _, rejected := errors.AsType[*database.RejectedError](rejection); !rejected && !isRefusal(rejection) {
		return rejection
	}
	return f.once(ctx, records, func(tx *Tx, records []behind.Record) error {
		tables, err := repair.Open(ctx, f.store.db)
		if err == nil {
			_, err = tables.AddLetter(ctx, tx.sql, behind.LetterKind, behind.Encode(records), rejection)
		}
		if err == nil {
			f.store.log.Warn("the database rejected a queued write; see `throughline dead-letters list`", "error", rejection)
		}
		return err
	})
}

// Replay applies the write in a dead letter now, and only once however often it is called.
func (s *Store) Replay(ctx context.Context, letter int64, payload string) error {
	records, err := behind.Decode(payload)
	if err != nil {
		return err
	}
	for i := range records {
		records[i].Writer, records[i].Number = -letter, int64(1+i) // no writer's id is negative
	}
	f := newFlusher(s)
	return f.once(ctx, records, f.applyInOrder)
}

func isRefusal(err error) bool {
	err = classify(err)
	return err != nil && !errors.Is(err, ErrTryAgain) && !errors.Is(err, ErrUnknown) && !errors.Is(err, context.Canceled)
}

var errSlow = errors.New("the flush timed out")

// once runs do on those of the records that no transaction has had yet.
func (f *flusher) once(ctx context.Context, records []behind.Record, do func(*Tx, []behind.Record) error) (err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, flushTimeout, errSlow)
	defer cancel()
	defer func() {
		if err != nil && errors.Is(context.Cause(ctx), errSlow) {
			err = database.Unavailable(errSlow)
		}
	}()
	tx, marks, err := f.begin(ctx)
	if err != nil {
		return err
	}
	defer tx.sql.Rollback()
	if records, err = marks.pending(records); err != nil || len(records) == 0 {
		return err
	}
	if err := do(tx, records); err != nil {
		return err
	}
	if err := marks.advance(records); err != nil {
		return err
	}
	return f.store.commit(tx, nil)
}

// begin starts a transaction that no other flusher runs beside.
func (f *flusher) begin(ctx context.Context) (*Tx, *marks, error) {
	applied, err := f.describe(ctx, behind.Applied(f.store.db).Name)
	if errors.Is(err, errNoTable) {
		return nil, nil, database.Unavailable(fmt.Errorf("%w; run `throughline install`", err))
	} else if err != nil {
		return nil, nil, err
	}
	sql, err := f.store.db.Begin(ctx, f.store.timeout)
	if err != nil {
		return nil, nil, err
	}
	tx := newTx(ctx, f.store, sql)
	tx.indexes, tx.queued = f.indexes, true
	m := &marks{tx: tx, index: applied, last: map[int64]int64{}}
	// No writer has the id 0, so its row serves as the lock.
	row, err := tx.Get(m.key(0))
	if err == nil && !row.Exists() {
		err = m.advance([]behind.Record{{}})
	}
	if err != nil {
		sql.Rollback()
		return nil, nil, err
	}
	return tx, m, nil
}

var errNoTable = errors.New("there is no such table, or it has no primary key")

// describe returns a table's primary index.
func (f *flusher) describe(ctx context.Context, name string) (*index, error) {
	if f.tables[name] == nil {
		t, err := f.store.db.Describe(ctx, name)
		if err != nil {
			return nil, err
		} else if t == nil || t.Primary == nil {
			return nil, fmt.Errorf("%s: %w", name, errNoTable)
		}
		f.tables[name] = t
		addIndexes(f.indexes, f.store, t)
	}
	return f.indexes[f.tables[name].Primary], nil
}

// applyInOrder merges nothing, as a transaction's steps may depend on each other.
func (f *flusher) applyInOrder(tx *Tx, records []behind.Record) error {
	for _, r := range records {
		for i := range r.Changes {
			if err := f.apply(tx, []behind.Record{{Changes: r.Changes[i : i+1]}}); err != nil {
				return err
			}
		}
	}
	return nil
}

// apply writes the records' merged changes.
func (f *flusher) apply(tx *Tx, records []behind.Record) error {
	changes, err := behind.MergeInto(map[string]*behind.Change{}, records)
	if err != nil {
		return err
	}
	keys := make([]schema.Key, len(changes))
	for i, c := range changes {
		x, err := f.describe(tx.ctx, c.Table)
		if err != nil {
			return err
		}
		if keys[i] = x.key(c.PrimaryKey()); len(c.Key) != len(x.Columns) || c.Key[0].Column != x.Columns[0].Name {
			return fmt.Errorf("the primary key of %s has changed", c.Table)
		}
	}
	if err := tx.lock(keys); err != nil {
		return err
	}
	for i, c := range changes {
		if err := applyChange(tx, keys[i], c); err != nil {
			return err
		}
	}
	return tx.Flush()
}

func applyChange(tx *Tx, key schema.Key, c *behind.Change) error {
	if c.Delete {
		if _, err := tx.Delete(key); err != nil {
			return err
		}
	}
	if !c.Upsert {
		return nil
	}
	if c.MustExist {
		row, err := tx.Get(key)
		if err != nil {
			return err
		} else if !row.Exists() {
			return errors.New("the row was deleted before the write reached it, and its mapping has insert: false")
		}
	}
	fields := make([]schema.Field, len(c.Fields))
	for i, f := range c.Fields {
		column, err := key.Mapping.Column(f.Column)
		if err != nil {
			return err
		}
		fields[i] = schema.Field{Column: column, Value: f.Value}
		if !f.Relative {
			continue
		}
		row, err := tx.Get(key)
		if err != nil {
			return err
		}
		bounded := schema.Column{Name: f.Column, Bounds: f.Bounds}
		if fields[i].Value, err = f.After(row.At(column.Pos)); err != nil {
			return err
		} else if err := bounded.CheckBounds(row.At(column.Pos), fields[i].Value); err != nil {
			return err
		}
	}
	return tx.Set(key, fields...)
}

// marks are the rows of behind.Applied: the last record applied of each writer.
type marks struct {
	tx    *Tx
	index *index
	last  map[int64]int64
}

func (m *marks) key(writer int64) schema.Key {
	return m.index.key(schema.NewRow(schema.ValueOf(strconv.FormatInt(writer, 10))))
}

func (m *marks) column() *schema.Column { return m.index.Table.Columns[1] }

func (m *marks) pending(records []behind.Record) (pending []behind.Record, err error) {
	for _, r := range records {
		if _, known := m.last[r.Writer]; !known {
			row, err := m.tx.Get(m.key(r.Writer))
			if err != nil {
				return nil, err
			}
			m.last[r.Writer], _ = strconv.ParseInt(row.At(m.column().Pos).Text, 10, 64) // none is 0
		}
		if r.Number > m.last[r.Writer] {
			pending = append(pending, r)
		}
	}
	return pending, nil
}

func (m *marks) advance(records []behind.Record) error {
	last := map[int64]int64{}
	for _, r := range records {
		last[r.Writer] = r.Number
	}
	for writer, number := range last {
		if err := m.tx.Set(m.key(writer), schema.Field{Column: m.column(), Value: schema.ValueOf(strconv.FormatInt(number, 10))}); err != nil {
			return err
		}
	}
	return m.tx.Flush()
}
