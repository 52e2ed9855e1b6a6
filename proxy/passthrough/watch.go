package passthrough

import (
	"bytes"
	"errors"
	"slices"

	"github.com/throughline/throughline/proxy/resp"
)

// ErrWatchLost marks a transaction that did not run, since its watches no longer hold.
var ErrWatchLost = errors.New("the watched keys have moved")

// A Watch is the link that holds one client's watches. On a cluster they are all
// in one slot.
type Watch struct {
	upstream *Upstream
	link     *Link
	trip     trip
	keys     [][]byte // only on a cluster
	moved    bool
}

// NewWatch returns a Watch of no keys, to be given to Add and finally ended.
func (u *Upstream) NewWatch() *Watch { return &Watch{upstream: u, trip: trip{slot: noSlot}} }

// Add runs a WATCH command.
func (w *Watch) Add(t Target, args [][]byte) (resp.Reply, error) {
	u := w.upstream
	if u.Clustered() {
		slot, err := slotOf(slices.Concat(w.keys[:min(len(w.keys), 1)], args[1:]))
		if err != nil {
			return nil, err
		}
		for _, key := range args[1:] {
			w.keys = append(w.keys, bytes.Clone(key))
		}
		w.trip.slot = slot
	}
	var b Batch
	b.Add(args)
	if w.link != nil {
		w.run(t, &b)
		if w.moved {
			return resp.Reply("+OK\r\n"), nil // as if a key had changed just after
		}
		return b.Reply(0)
	}
	return u.chase(&w.trip, func(addr string) (_ resp.Reply, err error) {
		w.End(false) // an attempt that was turned away has watched nothing
		if w.link, err = u.borrow(addr, t); err != nil {
			return nil, err
		} else if err := w.trip.announce(w.link); err != nil {
			return nil, err
		}
		b.rewind()
		w.link.Do(t, &b)
		return b.Reply(0)
	})
}

// run stays on the link that has the watches, whatever it answers.
func (w *Watch) run(t Target, b *Batch) {
	b.err = w.trip.announce(w.link)
	if b.err == nil {
		w.link.Do(t, b)
		w.moved = w.moved || w.upstream.bounced(new(w.trip), w.link.addr, b.objection(0, b.Len()))
	}
}

// Lost reports whether the watches no longer hold.
func (w *Watch) Lost() bool { return w.link == nil || w.link.Lost() || w.moved }

// Exec adds EXEC to a transaction, and runs it. On a cluster, it first adds a
// read of the watched keys: only that makes Redis check that it still has them.
func (w *Watch) Exec(t Target, b *Batch) {
	if w.keys != nil {
		b.Add(append(Args("EXISTS"), w.keys...))
	}
	b.AddWords("EXEC")
	if w.keys != nil {
		_, b.err = w.upstream.planTransaction(b)
		if b.err != nil {
			return
		}
	}
	w.run(t, b)
	if w.moved {
		b.rewind()
		b.fail(ErrWatchLost)
	}
}

// End gives the link back. Unless an EXEC has ended the watches, unwatch must be set.
func (w *Watch) End(unwatch bool) {
	if w.link == nil {
		return
	}
	if unwatch {
		if _, err := w.link.Ask("UNWATCH"); err != nil {
			w.link.Close()
		}
	}
	w.upstream.release(w.link)
	w.link = nil
}
