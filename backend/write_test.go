package backend

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/throughline/throughline/backend/fault"
	"github.com/throughline/throughline/backend/write"
	"github.com/throughline/throughline/schema"
)

func TestWriteIsSeenThroughEveryKey(t *testing.T) {
	w := newWorld(t)
	a, b := w.node(setup{}), w.node(setup{})
	views := []string{"name:1", "name:01", "email:a@example.com", "nick:ann", "nick:ANN"}
	for _, through := range views {
		a.set(through, through)
		for _, view := range views {
			a.want(view, through)
			b.want(view, through)
		}
	}
	a.must(a.deleting("name:1"))
	for _, view := range views {
		b.want(view, "nil")
	}
}

func TestInexactPrimaryKey(t *testing.T) {
	inEveryMode(t, func(_ *testing.T, _ *world, n *node) {
		n.wantCached("tag:GO", "nil")
		n.must(n.setting("tag:Go", "first"), n.setting("tag:go", "second"))
		n.wantCached("tag:GO", "second")
		n.must(n.deleting("tag:gO"), n.setting("tag:go", "third"))
		n.wantCached("tag:GO", "third")
		n.set("tag:Go", "fourth")
		n.want("tag:GO", "fourth")
	})
}

func TestDeleteFencesWhatItCascadesInto(t *testing.T) {
	w := newWorld(t)
	a := w.node(setup{mappings: `
  - {key: "name:{id}", table: users, value: name, on_delete: row}`})
	b := w.node(setup{})
	b.wantCached("order:1", "1")
	finish := a.db.afterCommit.hold(func() { a.must(a.deleting("name:1")) })
	b.want("order:1", "nil")
	finish()
	b.wantCached("order:1", "nil")
}

func TestWritesInOneCommitActInOrder(t *testing.T) {
	w := newWorld(t)
	n := w.node(setup{})
	var price string
	key := n.key("price:1")
	n.must(
		n.setting("price:1", "3.5"),
		&write.Request{Keys: []schema.Key{key}, Apply: func(tx *write.Tx) error {
			row, err := tx.Get(key)
			price = row.At(key.Mapping.Value.Pos).Text
			return err
		}},
		n.setting("address:1", "moved@example.com"), n.setting("email:moved@example.com", "moved"),
		n.setting("email:a@example.com", "new"), n.adding("visits:3", 5),
		n.setting("order:2", "2"), n.deleting("name:2"), n.adding("order:2", 1),
	)
	if commits := n.Stats().Commits; price != "3.50" || commits != 1 {
		t.Errorf("saw the price %q, in %d commits", price, commits)
	}
	for key, want := range map[string]string{"name:1": "moved", "name:3": "new", "visits:3": "5", "name:2": "nil", "order:2": "1"} {
		n.want(key, want)
	}
}

func TestBadWriteFailsAlone(t *testing.T) {
	w := newWorld(t)
	n := w.node(setup{})
	// The sum is allowed, but the first step is not.
	writes := []*write.Request{n.adding("visits:1", 1), n.adding("stock:1", -1), n.adding("stock:1", 2), n.setting("visits:1", "x"), n.adding("visits:1", 1)}
	n.Write(writes)
	for i, column := range []string{"", "stock", "", "visits", ""} {
		if err := writes[i].Err; (err == nil) != (column == "") || err != nil && !strings.Contains(err.Error(), column) {
			t.Errorf("write %d: %v", i, err)
		}
	}
	n.want("stock:1", "2")

	var callers sync.WaitGroup
	for i := range 60 {
		callers.Go(func() {
			if i%10 != 0 {
				n.must(n.adding("visits:1", 1))
			} else if err := n.try(n.setting("stock:2", "-1")); err == nil || errors.Is(err, fault.ErrTryAgain) {
				t.Errorf("a negative stock gave %v", err)
			}
		})
	}
	callers.Wait()
	n.want("visits:1", "56")
}

func TestFailedWriteUndoesItsOwnChanges(t *testing.T) {
	w := newWorld(t)
	n := w.node(setup{})
	good, bad := n.setting("name:1", "B"), n.setting("visits:2", "x")
	both := &write.Request{Keys: append(good.Keys, bad.Keys...), Apply: func(tx *write.Tx) error { return errors.Join(good.Apply(tx), bad.Apply(tx)) }}
	next := n.setting("name:2", "C")
	if n.Write([]*write.Request{both, next}); both.Err == nil || next.Err != nil {
		t.Errorf("errors: %v and %v", both.Err, next.Err)
	}
	n.want("name:1", "A")
	n.want("name:2", "C")
}

func TestIncrementsAreAtomicAcrossProxiesAndSQL(t *testing.T) {
	w := newWorld(t)
	var writers sync.WaitGroup
	for _, n := range []*node{w.node(setup{}), w.node(setup{})} {
		for range 10 {
			writers.Go(func() {
				for i := range 20 {
					n.must(n.adding("visits:1", 1), n.adding(fmt.Sprint("visits:", 100+i), 1)) // racing inserts
				}
			})
		}
	}
	for range 100 {
		w.exec("UPDATE users SET visits = visits + 1 WHERE id = 1")
	}
	writers.Wait()
	n := w.node(setup{})
	n.want("visits:1", "500")
	for i := range 20 {
		n.want(fmt.Sprint("visits:", 100+i), "20")
	}
}

func TestIncrementKeepsATriggersChange(t *testing.T) {
	w := newWorld(t, `
		CREATE FUNCTION visit() RETURNS trigger LANGUAGE plpgsql AS
			'BEGIN UPDATE users SET visits = visits + 10 WHERE id = NEW.user_id; RETURN NEW; END';
		CREATE TRIGGER visit AFTER INSERT ON orders FOR EACH ROW EXECUTE FUNCTION visit()`)
	n := w.node(setup{})
	n.must(n.adding("visits:1", 1), n.setting("order:2", "1"), n.adding("visits:1", 1))
	n.want("visits:1", "12")
}

func TestLockedRowHoldsUpOnlyItsOwnWriters(t *testing.T) {
	w := newWorld(t)
	n := w.node(setup{timeout: time.Minute})
	unlock := w.hold("UPDATE users SET visits = 100 WHERE id = 1")
	var stuck, free sync.WaitGroup
	for range 30 {
		stuck.Go(func() { n.must(n.adding("visits:1", 1)) })
		free.Go(func() { n.must(n.adding("visits:2", 1)) })
	}
	free.Wait()
	unlock()
	stuck.Wait()
	n.want("visits:1", "130")
	n.want("visits:2", "30")
}

func TestOneCommitReachesARowByTwoKeys(t *testing.T) {
	w := newWorld(t)
	n := w.node(setup{mappings: `
  - {key: "id:{id}", table: users, value: stock}
  - {key: "email:{email}", table: users, value: stock}
  - {key: "nick:{nick}", table: users, value: stock}`})
	n.must(n.adding("id:1", 1), n.adding("email:a@example.com", 1), n.adding("nick:ann", 1), n.adding("id:1", 1))
	n.want("id:1", "4")
}

func TestTriggerDoesNotOvertakeALaterWrite(t *testing.T) {
	w := newWorld(t, `
		CREATE FUNCTION rename() RETURNS trigger LANGUAGE plpgsql AS
			$$BEGIN UPDATE users SET name = 'trigger' WHERE id = 1; RETURN NEW; END$$;
		CREATE TRIGGER rename AFTER UPDATE ON orders FOR EACH ROW EXECUTE FUNCTION rename()`)
	n := w.node(setup{})
	n.must(n.setting("name:2", "first"), n.setting("order:1", "2"), n.setting("name:1", "last"))
	n.want("name:1", "last")
}

func TestDeleteOfNothingStillInvalidates(t *testing.T) {
	w := newWorld(t)
	n := w.node(setup{})
	n.wantCached("name:2", "other")
	w.exec("DELETE FROM users WHERE id = 2")
	n.must(n.deleting("name:2"))
	n.want("name:2", "nil")
}

func TestSplitWritesShareOneDeadline(t *testing.T) {
	w := newWorld(t)
	n := w.node(setup{timeout: 300 * time.Millisecond})
	defer w.hold("UPDATE users SET visits = 100 WHERE id = 1")()
	writes := make([]*write.Request, 500)
	for i := range writes {
		writes[i] = n.adding("visits:1", 1)
	}
	n.Write(writes)
	if err, tries := writes[499].Err, n.db.begun.Load(); !errors.Is(err, fault.ErrTryAgain) || tries > 10 {
		t.Errorf("%v, after %d transactions", err, tries)
	}
}

func TestCascadeIntoAStrongTableNeedsRedis(t *testing.T) {
	w := newWorld(t)
	n := w.node(setup{record: true, mappings: `
  - {key: "name:{id}", table: users, value: name, on_delete: row}
  - {key: "order:{id}", table: orders, value: user_id, consistency: strong}`})
	n.link.Cut()
	n.set("name:1", "B")
	if err := n.try(n.deleting("name:1")); !errors.Is(err, fault.ErrTryAgain) {
		t.Errorf("err = %v", err)
	}
	n.want("order:1", "1")
}

func TestWritesAreBoundedInBytes(t *testing.T) {
	n := newWorld(t).node(setup{timeout: time.Minute})
	big := n.setting("name:1", strings.Repeat("x", 128<<20+1))
	err := n.try(&write.Request{Keys: big.Keys, Apply: func(tx *write.Tx) error { return errors.Join(big.Apply(tx), big.Apply(tx)) }})
	if err == nil || !strings.Contains(err.Error(), "256 MiB") {
		t.Errorf("err = %v", err)
	}
	n.want("name:1", "A")
}

func TestBlindWritesUpdateAndInsertInOneCommit(t *testing.T) {
	n := newWorld(t).node(setup{})
	n.wantCached("name:7", "nil")
	n.wantCached("email:a@example.com", "A")
	n.must(n.setting("name:7", "first"), n.setting("name:1", "B"), n.setting("visits:7", "3"), n.setting("name:7", "second"), n.setting("visits:8", "4"))
	for key, want := range map[string]string{"name:7": "second", "visits:7": "3", "visits:8": "4", "email:a@example.com": "B", "visits:1": "0"} {
		n.want(key, want)
	}
	if commits := n.Stats().Commits; commits != 1 {
		t.Errorf("%d commits", commits)
	}
}
