package resp

import (
	"errors"
	"net"
	"strings"
	"testing"
	"time"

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
