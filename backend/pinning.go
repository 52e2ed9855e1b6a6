package backend

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/throughline/throughline/backend/behind"
	"github.com/throughline/throughline/backend/cache"
	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/schema"
)

// A write-behind group runs in the same Tx as any other, with Redis in place of
// the database: rows are read instead of locked, changes are recorded instead of
// sent, and one script commits them unless a row has changed meanwhile.

// errDirect sends a write to the database after all, once its rows' queued
// writes are there. Redis cannot stand in for a lookup by another key, a
// cascade, a sequence, or a type that only the database understands.
var errDirect = errors.New("the write cannot be queued")

// guessPause is how many groups read their rows after a guess was of no use, as
// it is while another proxy writes them too.
const guessPause = 16

// A pinning is what a Tx has read and changed in place of SQL.
type pinning struct {
	read    map[string]*cache.Entry // by name
	changed map[string]*stagedRow
	records []behind.Record
	open    bool // the last record is the current Write's
	until   time.Time

	mayGuess, guessed bool // see cache.Queue.Guess

	// Plain SETs need no row, so they do not wait for the database to load one.
	blind  bool
	unseen map[string][]*schema.Column // the rows that they went without, and the columns known
}

// A writer numbers the records of one group at a time.
type writer struct{ id, last int64 }

func isBehind(w *Write) bool {
	return len(w.Keys) > 0 && !slices.ContainsFunc(w.Keys, func(k schema.Key) bool { return !writesBehind(k) })
}

func writesBehind(k schema.Key) bool { return k.Mapping.Table.Write == schema.Behind }

// enqueue is transact for write-behind.
func (s *Store) enqueue(ctx context.Context, writes []*Write) error {
	if err := s.flusher.refusal(); err != nil {
		return err
	}
	until, _ := ctx.Deadline()
	if soon := time.Now().Add(s.lockWait(writes)); soon.Before(until) {
		until = soon
	}
	blind := !slices.ContainsFunc(writes, needsRows)
	for tries := 1; ; tries++ {
		tx := newTx(ctx, s, nil)
		tx.pins = &pinning{
			read: map[string]*cache.Entry{}, changed: map[string]*stagedRow{}, until: until,
			mayGuess: tries == 1 && s.guessPause.Add(-1) < 0, blind: blind, unseen: map[string][]*schema.Column{},
		}
		err := tx.run(writes)
		if err == nil {
			err = s.pin(tx.pins)
		}
		switch {
		case tx.pins.guessed && !errors.Is(err, cache.ErrUnsure) && (err != nil || len(tx.pins.records) == 0):
			s.guessPause.Store(guessPause) // nothing is stored, and the answers may rest on a wrong guess
		case !errors.Is(err, cache.ErrChanged):
			return err
		case !s.queue.Reachable():
			return cache.ErrAway
		case time.Now().After(until):
			return fmt.Errorf("%w, or Redis is full", database.ErrLocked)
		case tries > 8: // no race lasts so long, but a fence may
			time.Sleep(rand.N(2 * time.Millisecond))
		}
	}
}

func needsRows(w *Write) bool {
	return !w.Blind || slices.ContainsFunc(w.Keys, func(key schema.Key) bool {
		m := key.Mapping
		return !overwritable(key) || m.Value.Generated || !m.Insert ||
			slices.ContainsFunc(m.Index.Columns, func(c *schema.Column) bool { return c.Sequenced }) ||
			slices.ContainsFunc(m.Table.Indexes(), func(x *schema.Index) bool { return slices.Contains(x.Columns, m.Value) })
	})
}

// fetch reads entries of x's rows, or makes do with their keys.
func (p *pinning) fetch(x *index, entries []*cache.Entry) error {
	if p.mayGuess && x.store.queue.Guess(entries) {
		p.guessed = true
		return nil
	}
	if !p.blind {
		x.store.cache.Read(entries, p.until)
		return nil
	}
	answered, err := x.store.queue.Glance(entries)
	for i, ok := range answered {
		if e := entries[i]; !ok {
			e.Value, p.unseen[e.Name] = string(x.bareRow(e.Key)), slices.Clone(x.Columns)
		}
	}
	return err
}

// rows takes the place of locking.
func (p *pinning) rows(x *index, ids []schema.Row) ([]schema.Row, error) {
	primaries := ids
	var found []Result
	if !x.direct {
		keys := make([]schema.Key, len(ids))
		for i, id := range ids {
			keys[i] = x.key(id)
		}
		found, primaries = x.store.read(keys, nil, p.until), make([]schema.Row, len(ids))
		for i, r := range found {
			if r.Err != nil {
				return nil, r.Err
			}
			primaries[i] = x.primary.Key(r.Row)
		}
	}

	var unread []*cache.Entry
	for _, primary := range primaries {
		if e := x.rowEntry(primary); primary != "" && p.read[e.Name] == nil {
			e.Shared, p.read[e.Name], unread = true, e, append(unread, e)
		}
	}
	if err := p.fetch(x, unread); err != nil {
		return nil, err
	}

	rows := make([]schema.Row, len(ids))
	for i, primary := range primaries {
		e := p.read[x.rowName(primary)]
		switch {
		case primary == "":
			continue
		case e.Err != nil:
			return nil, fmt.Errorf("the row is not cached: %w", e.Err)
		case e.Stored == "" && !p.blind, !x.direct && x.Key(schema.Row(e.Value)) != x.Key(found[i].Row):
			return nil, cache.ErrChanged
		}
		rows[i] = schema.Row(e.Value)
	}
	return rows, nil
}

// stage records a change and applies it to r.
func (p *pinning) stage(r *stagedRow, c change, fields []schema.Field) error {
	table, primary := r.index.Table, r.index.primary
	values := make([]schema.Value, len(table.Columns))
	r.stored.AppendValues(values[:0])
	queued := behind.Change{Table: table.ID(), Delete: c == remove, Upsert: c != remove}
	queued.MustExist = c == update && !r.via.Insert
	for _, f := range fields {
		if f.Value.Valid {
			text, err := f.Column.Foresee(f.Value.Text)
			if errors.Is(err, schema.ErrUnforeseen) {
				return errDirect
			} else if err != nil {
				return err
			}
			f.Value.Text = text
		}
		field := behind.Field{Column: f.Column.Name, Value: f.Value}
		if f.Added {
			if step, ok := schema.AddNumbers(f.Value.Text, values[f.Column.Pos].Text, -1); ok {
				field.Value.Text, field.Relative, field.Bounds = step, true, f.Column.Bounds
			}
		}
		if values[f.Column.Pos] = f.Value; !slices.Contains(primary.Columns, f.Column) {
			queued.Fields = append(queued.Fields, field)
		}
	}
	after := schema.NewRow(values...)
	for _, column := range primary.Columns {
		queued.Key = append(queued.Key, behind.Field{Column: column.Name, Value: values[column.Pos]})
	}
	name := primary.rowName(primary.Key(after))
	if c == remove {
		after = ""
	}
	if c == insert && !r.index.direct || len(cascades(r, c, fields)) > 0 || slices.ContainsFunc(table.Mappings, func(m *schema.Mapping) bool {
		return (m.Index != table.Primary || !primary.direct) && m.Index.Key(r.stored) != m.Index.Key(after)
	}) {
		return errDirect
	}

	if !p.open {
		p.records, p.open = append(p.records, behind.Record{}), true
	}
	record := &p.records[len(p.records)-1]
	record.Changes = append(record.Changes, queued)
	r.stored, p.changed[name] = after, r
	for _, f := range fields {
		if known := p.unseen[name]; known != nil && !slices.Contains(known, f.Column) {
			p.unseen[name] = append(known, f.Column)
		}
	}
	return nil
}

// pin commits a write-behind group.
func (s *Store) pin(p *pinning) error {
	if len(p.records) == 0 {
		return nil
	}
	swaps := make([]cache.Swap, 0, len(p.read))
	for name, e := range p.read {
		swap := cache.Swap{Name: name, Stored: e.Stored}
		if r := p.changed[name]; r != nil {
			known := func(c *schema.Column) bool { return p.unseen[name] == nil || slices.Contains(p.unseen[name], c) }
			swap.Pin = string(behind.Pin(e.Pin).With(r.index.Table, r.stored, known))
		}
		swaps = append(swaps, swap)
	}

	var w writer
	select {
	case w = <-s.writers:
	default:
		w.id = 1 + rand.Int64N(1<<62)
	}
	p.records[0].Writer, p.records[0].Number = w.id, w.last+1
	err := s.queue.Append(cache.Batch{Data: behind.Encode(p.records), Count: len(p.records)}, swaps)
	if err == nil {
		w.last += int64(len(p.records))
		s.written.Add(uint64(len(p.records)))
	}
	if !errors.Is(err, cache.ErrUnsure) { // such a batch may yet arrive, behind the writer's next
		s.writers <- w
	}
	s.flusher.wake()
	return err
}
