package proxy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/throughline/throughline/internal/testserver"
	"github.com/throughline/throughline/proxy/command"
)

func TestNothingRunsAfterTheEnd(t *testing.T) {
	t.Parallel()
	f := start(t)
	for input, want := range map[string]string{
		"PING\r\nQUIT\r\n":                "+PONG\r\n+OK\r\n",
		"POST / HTTP/1.1\r\n\r\n":         "",
		"GET / HTTP/1.1\r\nHost: a\r\n":   "-ERR wrong number of arguments for 'get' command\r\n",
		"SET s:before 1\r\n*1\r\n$-2\r\n": "+OK\r\n-ERR Protocol error: invalid bulk length\r\n",
		strings.Repeat("word ", 1<<20):    "-ERR Protocol error: too big inline request; see limits.inline_length\r\n",
	} {
		w := dial(t, f.addr)
		w.send(input + "SET s:after 1\r\n")
		if got := w.rest(); got != want {
			t.Errorf("%.40q: got %q, want %q", input, got, want)
		}
	}
	dial(t, f.addr).play("MGET s:before s:after => *2 $1 1 $-1")
}

func TestPipelineIsBatched(t *testing.T) {
	t.Parallel()
	f := start(t)
	w := dial(t, f.addr)
	const n = 2500
	pipeline := func(line string, want func(i int) string) {
		var text strings.Builder
		for i := range n {
			text.WriteString(strings.ReplaceAll(line, "#", fmt.Sprint(i)) + "\r\n")
		}
		w.send(text.String())
		for i := range n {
			if got := w.reply(); got != want(i) {
				t.Fatalf("%s, number %d: %q", line, i, got)
			}
		}
	}
	pipeline("INCRBY s:# #", func(i int) string { return fmt.Sprintf(":%d\r\n", i) })
	before := f.Store().Stats()
	pipeline("GET s:#", func(i int) string { return strings.TrimPrefix(frame(fmt.Sprint(i)), "*1\r\n") })
	if queries := f.Store().Stats().Queries - before.Queries; before.Commits > n/20 || queries > n/20 {
		t.Errorf("%d commits and %d queries for %d keys", before.Commits, queries, n)
	}
}

func TestBadWriteFailsAlone(t *testing.T) {
	t.Parallel()
	w := dial(t, start(t).addr)
	w.send("INCR s:n\r\nHSET user:2 email ada@example.com\r\nINCR s:n\r\nGET s:n\r\n")
	for _, want := range []string{":1\r\n", "-ERR ", ":2\r\n", "$1\r\n2\r\n"} {
		if got := w.reply(); !strings.HasPrefix(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

// flood is more than the sockets can hold in either direction.
var flood = strings.Repeat(frame("ECHO", strings.Repeat("x", 32<<10)), 1000)

func TestWholePipelineBeforeAnyRead(t *testing.T) {
	t.Parallel()
	w := dial(t, start(t).addr)
	w.send(flood + "QUIT\r\n")
	if got, want := w.rest(), strings.ReplaceAll(flood, "*2\r\n$4\r\nECHO\r\n", "")+"+OK\r\n"; got != want {
		t.Errorf("got %d bytes, want %d", len(got), len(want))
	}
}

func TestClientThatNeverReadsIsDropped(t *testing.T) {
	t.Parallel()
	f := start(t, func(s *Server) { s.limits.Output, s.limits.WriteTimeout = 1<<20, 200*time.Millisecond })
	w := dial(t, f.addr)
	w.play("PING => +PONG")
	_, _ = io.WriteString(w, flood) // fails once the server has hung up
	testserver.Eventually(t, "the connection is closed", func() bool { return len(f.connections()) == 0 })
	dial(t, f.addr).play("PING => +PONG")
}

func TestOutputLimit(t *testing.T) {
	t.Parallel()
	w := dial(t, start(t, func(s *Server) { s.limits.Output = 1 << 20 }).addr)
	value := strings.Repeat("x", 60_000)
	w.play("SET s:big " + value + " => +OK\nMGET" + strings.Repeat(" s:big", 20) + " => -ERR the reply would be over 1048576 bytes…")
	// A client that reads may take any amount.
	w.send(strings.Repeat("GET s:big\r\n", 300) + "QUIT\r\n")
	if got := strings.Count(w.rest(), "$60000\r\n"); got != 300 {
		t.Errorf("got %d replies", got)
	}
}

func TestConnectionLimit(t *testing.T) {
	t.Parallel()
	f := start(t, func(s *Server) { s.limits.Connections = 1 })
	first := dial(t, f.addr)
	first.play("PING => +PONG")
	if got := dial(t, f.addr).rest(); got != "-ERR max number of clients reached; see limits.connections\r\n" {
		t.Errorf("got %q", got)
	}
	first.Close()
	testserver.Eventually(t, "the place is free", func() bool { return len(f.connections()) == 0 })
	dial(t, f.addr).play("PING => +PONG")
}

// after makes a command call hook once its handler has run.
func after(name string, hook func()) func(*Server) {
	return func(s *Server) {
		run := s.commands[name].Handler
		s.commands[name].Handler = func(c *command.Call) error {
			defer hook()
			return run(c)
		}
	}
}

func TestPanicFailsOneCommand(t *testing.T) {
	t.Parallel()
	fail := func() { panic("broken") }
	dial(t, start(t, after("get", fail), after("set", fail)).addr).play(`
		GET s:1 => -ERR internal error…
		SET s:1 a => -ERR internal error…
		INCR s:1 => :1`)
}

func TestShutdownAnswersCommandsInFlight(t *testing.T) {
	t.Parallel()
	entered, release := make(chan struct{}, 8), make(chan struct{})
	f := start(t, after("incr", func() { entered <- struct{}{}; <-release }))
	idle, busy := dial(t, f.addr), dial(t, f.addr)
	idle.play("PING => +PONG")
	busy.send("INCR s:n\r\nGET s:n\r\n")
	<-entered
	done := make(chan error)
	go func() { done <- f.Shutdown(context.Background()) }()
	if got := idle.rest(); got != "" {
		t.Errorf("the idle client got %q", got)
	}
	close(release)
	if got := busy.rest(); got != ":1\r\n$1\r\n1\r\n" {
		t.Errorf("the busy client got %q", got)
	}
	check(t, <-done)
}

func TestShutdownGivesUpWithItsContext(t *testing.T) {
	t.Parallel()
	f := start(t)
	dial(t, f.addr).send(flood)
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	if err := f.Shutdown(ctx); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("Shutdown = %v", err)
	}
}

// roundTrips returns a function that sends a pipeline of local hits and reads its replies.
func roundTrips(t testing.TB, commands ...string) func() {
	w := dial(t, start(t).addr)
	var request, replies []byte
	for _, line := range commands {
		request = append(request, frame(strings.Fields(line)...)...)
		replies = append(replies, w.do(line)...)
	}
	return func() { exchange(t, w.Conn, request, replies) }
}

func exchange(t testing.TB, socket net.Conn, request, replies []byte) {
	if _, err := socket.Write(request); err != nil {
		t.Fatal(err)
	}
	if _, err := io.ReadFull(socket, replies); err != nil {
		t.Fatal(err)
	}
}

func TestLocalHitsDoNotAllocate(t *testing.T) {
	trip := roundTrips(t, "GET user:1:name", "get user:1", "GET s:absent", "MGET user:1:name user:2", "EXISTS user:1", "TYPE user:1",
		"HGET user:1 name", "HMGET user:1 name nope", "HGETALL user:1", "PING")
	if allocs := testing.AllocsPerRun(200, trip); allocs != 0 {
		t.Errorf("%v allocations for each pipeline", allocs)
	}
}

func BenchmarkPipelineOf64Hits(b *testing.B) {
	trip := roundTrips(b, strings.Split(strings.Repeat("GET user:1:name;", 63)+"GET user:1:name", ";")...)
	b.ReportAllocs()
	for b.Loop() {
		trip()
	}
}
