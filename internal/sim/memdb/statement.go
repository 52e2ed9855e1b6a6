package memdb

import (
	"errors"
	"slices"
	"time"

	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/internal/sim/sched"
	"github.com/throughline/throughline/schema"
)

// A step is the work of a statement. If it meets a lock, it is undone, and runs
// again when the holder has ended.
type step func(*transaction) ([]schema.Row, error)

type blockedBy struct{ holder *transaction }

func (blockedBy) Error() string { return "blocked by a lock" }

type statement struct {
	step    step
	reply   func([]schema.Row, error)
	giveUp  time.Duration // when it stops waiting for locks
	blocker *transaction
	timeout *sched.Event
}

func (tx *transaction) execute(work step, lockWait time.Duration, reply func([]schema.Row, error)) {
	tx.attempt(&statement{step: work, reply: reply, giveUp: tx.server.world.Now() + lockWait})
}

func (tx *transaction) attempt(st *statement) {
	written := len(tx.writes)
	rows, err := st.step(tx)
	if err != nil {
		tx.writes = tx.writes[:written]
	}
	switch blocked, ok := errors.AsType[blockedBy](err); {
	case !ok:
		st.reply(rows, err)
	case blocked.holder.waitsFor(tx):
		st.reply(nil, database.ErrConflict)
	default:
		tx.block(st, blocked.holder)
	}
}

func (tx *transaction) waitsFor(other *transaction) bool {
	return tx == other || tx.statement != nil && tx.statement.blocker.waitsFor(other)
}

func (tx *transaction) block(st *statement, holder *transaction) {
	s := tx.server
	tx.statement, st.blocker = st, holder
	st.timeout = s.world.After(st.giveUp-s.world.Now(), func() { tx.unblock().reply(nil, database.ErrLocked) })
	s.blocked = append(s.blocked, tx)
}

// unblock returns the statement that was blocked, if there was one.
func (tx *transaction) unblock() *statement {
	st := tx.statement
	if st != nil {
		st.timeout.Stop()
		tx.statement = nil
		tx.server.blocked = slices.DeleteFunc(tx.server.blocked, func(other *transaction) bool { return other == tx })
	}
	return st
}

// forEach makes a step that gives one row of the caller's table for each input.
func forEach(described *schema.Table, inputs []schema.Row, do func(tx *transaction, t *table, i int) (row, error)) step {
	return func(tx *transaction) ([]schema.Row, error) {
		results := make([]schema.Row, len(inputs))
		for i := range inputs {
			r, err := do(tx, tx.server.table(described.Name), i)
			if err != nil {
				return nil, err
			}
			results[i] = r.project(described.Columns)
		}
		return results, nil
	}
}

func loading(index *schema.Index, keys []schema.Row) step {
	return forEach(index.Table, keys, func(tx *transaction, _ *table, i int) (row, error) {
		return tx.find(index, keys[i]), nil
	})
}

// locking takes no lock for a row that is absent, as in Postgres.
func locking(index *schema.Index, keys []schema.Row) step {
	return forEach(index.Table, keys, func(tx *transaction, t *table, i int) (row, error) {
		r := tx.find(index, keys[i])
		return r, tx.lock(t, t.Primary, r)
	})
}

func updating(described *schema.Table, columns []*schema.Column, keys, values []schema.Row) step {
	return forEach(described, keys, func(tx *transaction, t *table, i int) (row, error) {
		before := tx.find(t.Primary, keys[i])
		if before == nil {
			return nil, nil
		}
		after := before.with(columns, values[i])
		return after, tx.write(write{t, before, after})
	})
}

func inserting(described *schema.Table, columns []*schema.Column, values []schema.Row) step {
	return forEach(described, values, func(tx *transaction, t *table, i int) (row, error) {
		added := t.newRow().with(columns, values[i])
		return added, tx.write(write{t, nil, added})
	})
}

func deleting(described *schema.Table, keys []schema.Row) step {
	return forEach(described, keys, func(tx *transaction, t *table, i int) (row, error) {
		if doomed := tx.find(t.Primary, keys[i]); doomed != nil {
			return nil, tx.write(write{t, doomed, nil})
		}
		return nil, nil
	})
}
