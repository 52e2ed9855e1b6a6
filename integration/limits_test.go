package integration

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/throughline/throughline/integration/harness"
	"github.com/throughline/throughline/internal/testserver"
)

func dialRaw(t *testing.T, p *harness.Proxy) net.Conn {
	t.Helper()
	socket, err := net.Dial("tcp", p.Addr)
	harness.Check(t, err)
	t.Cleanup(func() { socket.Close() })
	harness.Check(t, socket.SetDeadline(time.Now().Add(time.Minute)))
	return socket
}

func sendRaw(t *testing.T, p *harness.Proxy, input string) net.Conn {
	t.Helper()
	socket := dialRaw(t, p)
	_, err := io.WriteString(socket, input)
	harness.Check(t, err)
	return socket
}

// serveMeasured starts a proxy whose memory is not the race detector's, with
// 1 MB in user:12:name and in each of keys.
func serveMeasured(t *testing.T, settings string, keys ...string) *harness.Proxy {
	t.Helper()
	p := harness.Start(t, harness.WithoutRace(t, harness.ServeCommand(t, shopMapping+settings,
		"--listen", "127.0.0.1:0", "--database", harness.SQLite(t, shopTables).URL, "--redis", testserver.StartRedis(t).URL)))
	for _, key := range append(keys, "user:12:name") {
		harness.Check(t, p.Client().Set(t.Context(), key, strings.Repeat("x", 1<<20), 0).Err())
	}
	return p
}

// unharmed checks that the proxy goes idle, serves, and never held 400 MB.
func unharmed(t *testing.T, p *harness.Proxy) {
	t.Helper()
	testserver.Eventually(t, "the proxy is idle", func() bool {
		before, _ := p.Usage(t)
		time.Sleep(300 * time.Millisecond) // the span that is measured
		after, _ := p.Usage(t)
		return after-before <= 20*time.Millisecond
	})
	client := p.Client()
	client.Expect("GET user:1:name", "Ada")
	if n := len(client.Reply("GETSET user:12:name", strings.Repeat("y", 1<<20))); n != 1<<20 {
		t.Errorf("a reply of %d bytes", n)
	}
	_, peak := p.Usage(t)
	t.Logf("at most %d MB resident", peak/1e6)
	if peak > 400e6 {
		t.Error("that is over 400 MB")
	}
}

func TestBadInputLeavesTheServerServing(t *testing.T) {
	p := serveMeasured(t, "")
	const after = "SET user:1:name Mallory\r\n"
	for input, want := range map[string]string{
		"*1\r\n$9223372036854775807\r\n":      "limits.request_size",
		"*9223372036854775807\r\n":            "limits.arguments",
		strings.Repeat("a ", 64<<10) + "\r\n": "limits.inline_length",
		"*1\r\n$-2\r\n":                       "invalid bulk length",
		"PING\r\nQUIT\r\n":                    "+PONG\r\n+OK\r\n",
		"POST / HTTP/1.1\r\nHost: a\r\n\r\n":  "",
	} {
		got, err := io.ReadAll(sendRaw(t, p, input+after))
		harness.Check(t, err)
		harness.Contains(t, string(got), want)
	}
	unharmed(t, p)
}

func TestUnreadRepliesAreBoundedAndKept(t *testing.T) {
	for _, key := range []string{"user:12:name", "big"} {
		t.Run(key, func(t *testing.T) {
			p := serveMeasured(t, "", key)
			socket := sendRaw(t, p, strings.Repeat("GET "+key+"\r\n", 200)+"QUIT\r\n")
			unharmed(t, p)
			n, err := io.Copy(io.Discard, socket)
			if want := int64(200*(len("$1048576\r\n\r\n")+1<<20) + len("+OK\r\n")); err != nil || n != want {
				t.Errorf("read %d bytes, want %d: %v", n, want, err)
			}
			unharmed(t, p)
		})
	}
}

func TestAllClientsTogetherAreBounded(t *testing.T) {
	const limits, clients = "limits: {request_size: 16MiB, multi_bytes: 16MiB, output: 16MiB, buffers: 64MiB}", 40
	echo := func(size int) string {
		return fmt.Sprintf("*2\r\n$4\r\nECHO\r\n$%d\r\n%s\r\n", size, strings.Repeat("x", size))
	}
	for name, input := range map[string]string{
		"unfinished requests": echo(16e6)[:15e6],
		"unread replies":      strings.Repeat("GET user:12:name\r\n", 100),
		"long replies":        "MGET" + strings.Repeat(" user:12:name", 15) + "\r\n",
		"long rows":           "HMGET user:12" + strings.Repeat(" name", 15) + "\r\n",
		"replies to writes":   strings.Repeat("GETEX user:12:name\r\n", 100),
		"open transactions":   "MULTI\r\n" + strings.Repeat(echo(50_000), 300),
	} {
		t.Run(name, func(t *testing.T) {
			p := serveMeasured(t, limits)
			var sending sync.WaitGroup
			for range clients {
				socket := dialRaw(t, p)
				sending.Go(func() { _, _ = io.WriteString(socket, input) }) // fails for those that are cut off
			}
			sending.Wait()
			unharmed(t, p)
		})
	}
}

func TestCommandTimeout(t *testing.T) {
	db := harness.Postgres(t, shopTables)
	p := harness.Serve(t, db.URL, "", shopMapping+"limits: {command_timeout: 300ms}")
	tx, err := db.Begin()
	harness.Check(t, err)
	defer func() { _ = tx.Rollback() }()
	_, err = tx.Exec("LOCK TABLE users")
	harness.Check(t, err)
	socket := sendRaw(t, p, "INCR user:1:visits\r\n")
	harness.Check(t, socket.SetDeadline(time.Now().Add(4*time.Second))) // before the default would end it
	reply, err := bufio.NewReader(socket).ReadString('\n')
	harness.Check(t, err)
	harness.Contains(t, reply, "-TRYAGAIN")
}
