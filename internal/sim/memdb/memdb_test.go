package memdb

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/internal/sim/sched"
	"github.com/throughline/throughline/internal/sim/wire"
	"github.com/throughline/throughline/schema"
)

// A fixture has the rows 1 and 2, named after their ids.
type fixture struct {
	*Client
	t     *testing.T
	ctx   context.Context
	p     *sched.Process
	users *schema.Table
}

func withFixture(t *testing.T, test func(f fixture)) {
	sched.Run(t, 1, func(p *sched.Process) {
		f := fixture{Client: New(p.World).Over(&wire.Path{Client: p, Latency: wire.Latency{Usual: time.Millisecond}}), t: t, ctx: context.Background(), p: p}
		for _, statement := range []string{
			"CREATE TABLE users (id integer PRIMARY KEY, name text UNIQUE)",
			"INSERT INTO users (id, name) VALUES (1, 1)",
			"INSERT INTO users (id, name) VALUES (2, 2)",
		} {
			_, err := f.Query(f.ctx, statement)
			f.want(err, nil)
		}
		f.users, _ = f.Describe(f.ctx, "users")
		test(f)
	})
}

func one(text string) []schema.Row { return []schema.Row{schema.NewRow(schema.ValueOf(text))} }

func (f fixture) want(err, want error) {
	f.t.Helper()
	if !errors.Is(err, want) {
		f.t.Errorf("got %v; want %v", err, want)
	}
}

func (f fixture) wantName(id, want string) {
	f.t.Helper()
	if rows, err := f.Load(f.ctx, f.users.Primary, one(id)); err != nil || rows[0].At(1).Text != want {
		f.t.Errorf("row %s is %q, %v; want the name %s", id, rows, err, want)
	}
}

func (f fixture) rename(tx database.Tx, id, name string) error {
	_, err := tx.Update(f.ctx, f.users, f.users.Columns[1:], one(id), one(name))
	return err
}

func (f fixture) renaming(id, name string) database.Tx {
	tx, err := f.Begin(f.ctx, time.Second)
	f.want(err, nil)
	f.want(f.rename(tx, id, name), nil)
	return tx
}

func TestALockWaitsForTheCommitAndSeesIt(t *testing.T) {
	withFixture(t, func(f fixture) {
		first, second := f.renaming("1", "new"), f.renaming("2", "other")
		f.wantName("1", "1")
		f.want(f.rename(second, "1", "late"), database.ErrLocked)
		f.p.AfterFunc(time.Second/2, func() { f.want(first.Commit(f.ctx), nil) })
		if rows, err := second.Lock(f.ctx, f.users.Primary, one("1")); err != nil || rows[0].At(1).Text != "new" {
			t.Errorf("Lock gave %q, %v", rows, err)
		}
		second.Rollback()
		f.wantName("2", "2")
	})
}

func TestADeadlockIsAConflict(t *testing.T) {
	withFixture(t, func(f fixture) {
		first, second := f.renaming("1", "a"), f.renaming("2", "b")
		f.p.AfterFunc(time.Second/2, func() {
			f.want(f.rename(second, "1", "c"), database.ErrConflict)
			second.Rollback()
		})
		f.want(f.rename(first, "2", "d"), nil)
	})
}

func TestAUniqueKeyGoesToTheFirstCommit(t *testing.T) {
	withFixture(t, func(f fixture) {
		first, second := f.renaming("1", "same"), f.renaming("2", "other")
		f.p.AfterFunc(time.Second/2, func() { f.want(first.Commit(f.ctx), nil) })
		if taken, ok := errors.AsType[*database.RejectedError](f.rename(second, "2", "same")); !ok || !taken.Duplicate {
			t.Errorf("the second got %v", taken)
		}
	})
}

func TestACommitWhoseReplyIsLostLandsLateButInTime(t *testing.T) {
	withFixture(t, func(f fixture) {
		f.NextCommit = &Mishap{Delay: time.Minute, LoseReply: true, Struck: func() {}}
		unknown, ok := errors.AsType[*database.UnknownError](f.renaming("1", "new").Commit(f.ctx))
		if !ok || unknown.Over(f.ctx) {
			t.Error("the outcome is known at once")
			return
		}
		f.wantName("1", "1")
		f.p.Clock().Pause(MaxCommit)
		f.wantName("1", "new")
		if !unknown.Over(f.ctx) {
			t.Error("it is not over")
		}
	})
}
