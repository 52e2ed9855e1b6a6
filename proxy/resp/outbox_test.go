package resp

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"testing"
	"time"
)

func TestOutboxKeepsConcurrentSendsWhole(t *testing.T) {
	server, client := net.Pipe()
	defer client.Close()
	const size, senders = 3 * chunkSize / 2, 8
	outbox := NewOutbox(server, time.Minute)
	var sending sync.WaitGroup
	for i := range senders {
		sending.Go(func() { outbox.Send(bytes.Repeat([]byte{byte(i)}, size)) })
	}
	sending.Wait() // though nothing is read yet
	for range senders {
		got := make([]byte, size)
		if _, err := io.ReadFull(client, got); err != nil || bytes.Count(got, got[:1]) != size {
			t.Fatalf("a message was broken up: %v", err)
		}
	}
	if err := outbox.Wait(0); err != nil {
		t.Fatal(err)
	}
}

func TestOutboxGivesUpOnAClientThatDoesNotRead(t *testing.T) {
	server, client := net.Pipe()
	defer client.Close()
	outbox := NewOutbox(server, time.Millisecond)
	outbox.Send([]byte("+OK\r\n"))
	if err := outbox.Wait(0); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("Wait = %v", err)
	}
	if _, err := client.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Fatalf("the connection is still open: %v", err)
	}
}

func TestErrorIsOneShortLine(t *testing.T) {
	var w Writer
	w.Error("ERR a\r\n+OK\xff" + strings.Repeat("x", 1<<20))
	if got := string(w.Buf); !strings.HasPrefix(got, "-ERR a  +OK?x") || !strings.HasSuffix(got, "x...\r\n") || len(got) > maxError+6 {
		t.Errorf("got %d bytes: %.40q", len(got), got)
	}
}
