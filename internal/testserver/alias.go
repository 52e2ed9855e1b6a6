package testserver

import (
	"io"
	"net"
	"sync/atomic"
	"testing"
)

// An Alias is a loopback address that can be made to lead elsewhere. As with a
// name in DNS, the connections that are open stay where they are.
type Alias struct {
	Addr   string
	target atomic.Value
}

// NewAlias returns an address that leads to target, a host:port.
func NewAlias(t testing.TB, target string) *Alias {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	t.Cleanup(func() { listener.Close() })
	a := &Alias{Addr: listener.Addr().String()}
	a.Point(target)
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go a.relay(client)
		}
	}()
	return a
}

// Point sends new connections to target.
func (a *Alias) Point(target string) { a.target.Store(target) }

func (a *Alias) relay(client net.Conn) {
	defer client.Close()
	server, err := net.Dial("tcp", a.target.Load().(string))
	if err != nil {
		return
	}
	go func() {
		defer server.Close()
		_, _ = io.Copy(server, client)
	}()
	_, _ = io.Copy(client, server)
}
