package resp

import (
	"errors"
	"io"
	"net"
	"strings"
	"testing"
	"time"
	"weak"

	"github.com/throughline/throughline/schema"
)

func TestBudgetTakesFromTheLargest(t *testing.T) {
	budget, woken := NewBudget(100), make(chan struct{})
	large, small := budget.Share(func() { close(woken) }), budget.Share(nil)
	if err := errors.Join(large.Hold(90), small.Hold(20)); err != nil {
		t.Fatal(err)
	}
	<-woken
	if large.Hold(1) == nil || small.Hold(100) != nil || small.Hold(101) == nil {
		t.Error("the wrong share was revoked")
	}
	if large.Release(); large.Hold(5) != nil || budget.used.Load() != 5 {
		t.Errorf("%d bytes are in use, want 5", budget.used.Load())
	}
}

func TestBuffersPastTheBudgetAreDropped(t *testing.T) {
	budget := NewBudget(1 << 20)
	r := NewReader(schema.DefaultLimits())
	r.Charge(budget.Share(nil))
	if _, err := readAll(r, strings.NewReader("*1\r\n$9000000\r\n"+strings.Repeat("x", 2<<20))); !errors.Is(err, ErrBudget) || r.buf != nil {
		t.Errorf("the reader kept %d bytes: %v", cap(r.buf), err)
	}

	server, client := net.Pipe()
	defer client.Close()
	outbox := NewOutbox(server, time.Hour)
	outbox.Charge(budget.Share(func() { Cut(server) }))
	outbox.Send(make([]byte, 1<<20))
	outbox.Send([]byte("x"))
	if err := outbox.Wait(0); err == nil || budget.used.Load() != 0 {
		t.Errorf("the outbox kept %d bytes: %v", budget.used.Load(), err)
	}
}

func TestAReplyIsChargedFromItsFirstByteToItsLast(t *testing.T) {
	budget, value := NewBudget(8<<20), strings.Repeat("x", 1<<20)
	server, client := net.Pipe()
	defer client.Close()
	outbox := NewOutbox(server, time.Hour)
	outbox.Charge(budget.Share(nil))
	var w Writer
	w.Charge(budget.Tab(), 0)
	w.Strings(value, value, value)
	length, size := int64(len(w.Buf)), int64(cap(w.Buf))
	expect := func(when string, want int64) {
		t.Helper()
		if got := budget.used.Load(); got != want {
			t.Errorf("%s, %d bytes are charged, want %d", when, got, want)
		}
	}
	expect("once it is built", size)
	outbox.Take(&w)
	expect("once it is queued", size)
	_, _ = io.CopyN(io.Discard, client, length-1)
	expect("while a byte is unread", size)
	_, _ = io.CopyN(io.Discard, client, 1)
	if err := outbox.Wait(0); err != nil {
		t.Fatal(err)
	}
	expect("once it is read", 0)
}

func TestRepliesPastTheBudgetAreNeverBuilt(t *testing.T) {
	budget, value := NewBudget(4<<20), strings.Repeat("x", 1<<20)
	writers, size := make([]Writer, 10), 0
	for i := range writers {
		w := &writers[i]
		w.RESP3 = true
		w.Charge(budget.Tab(), 0)
		if w.Verbatim(value); (w.Err() == nil) != (i < 2) {
			t.Errorf("reply %d: %v", i, w.Err())
		}
		size += cap(w.Buf)
	}
	if used := budget.used.Load(); used != int64(size) || budget.Share(nil).Hold(1<<20) != nil {
		t.Errorf("%d bytes are charged for %d, and a quarter must be left for requests", used, size)
	}
	for i := range writers {
		writers[i].Truncate(0)
	}
	if budget.firm != 0 {
		t.Errorf("%d bytes are still charged", budget.firm)
	}
}

func TestDroppedBuffersAreCollectedBeforeOthersGrow(t *testing.T) {
	budget := NewBudget(100)
	buffer := weak.Make(new([1 << 10]byte))
	if err := errors.Join(budget.Share(nil).Hold(90), budget.Share(nil).Hold(20)); err != nil || buffer.Value() != nil {
		t.Errorf("garbage was left: %v", err)
	}
}
