package scale

import (
	"bufio"
	"fmt"
	"net"
	"strings"
	"sync"
	"testing"

	"github.com/throughline/throughline/integration/harness"
	"github.com/throughline/throughline/internal/testserver"
)

// A command is one line of MONITOR.
type command struct {
	server   *testserver.Redis
	scripted bool   // a script ran it
	name     string // in lower case
	first    string // its first argument: a script's hash, a channel or a key
}

func (c command) publishes() bool { return strings.HasSuffix(c.name, "publish") }

// monitor returns the commands that the servers ran during work.
func monitor(t testing.TB, servers []*testserver.Redis, work func()) (commands []command) {
	var mu sync.Mutex
	var reading sync.WaitGroup
	var sockets []net.Conn
	for _, server := range servers {
		socket, err := net.Dial("tcp", server.Addr)
		harness.Check(t, err)
		defer socket.Close()
		sockets = append(sockets, socket)
		lines := bufio.NewScanner(socket)
		if _, err := fmt.Fprint(socket, "MONITOR\r\n"); err != nil || !lines.Scan() {
			t.Fatal("MONITOR:", err, lines.Err())
		}
		reading.Go(func() {
			for lines.Scan() && lines.Text() != "+OK" {
				source, args, _ := strings.Cut(lines.Text(), `] "`)
				words := append(strings.Split(strings.TrimSuffix(args, `"`), `" "`), "")
				mu.Lock()
				commands = append(commands, command{server, strings.HasSuffix(source, "lua"), strings.ToLower(words[0]), words[1]})
				mu.Unlock()
			}
		})
	}
	work()
	for _, socket := range sockets {
		_, err := fmt.Fprint(socket, "QUIT\r\n") // its OK comes behind all that was run
		harness.Check(t, err)
	}
	reading.Wait()
	return commands
}
