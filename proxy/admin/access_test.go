package admin

import (
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/throughline/throughline/internal/testserver"
	"github.com/throughline/throughline/proxy"
	"github.com/throughline/throughline/schema"
)

// elsewhere is a loopback listener that claims another address.
type elsewhere struct {
	net.Listener
	addr net.Addr
}

func (l elsewhere) Addr() net.Addr { return l.addr }

func start(t *testing.T, bound net.IP, allow bool) (*Server, string) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	s := Start(elsewhere{l, &net.TCPAddr{IP: bound}}, allow, slog.Default())
	t.Cleanup(s.Close)
	return s, l.Addr().String()
}

func TestPageWithoutUsers(t *testing.T) {
	loopback, network := net.IPv4(127, 0, 0, 1), net.IPv4(192, 0, 2, 1)
	for _, c := range []struct {
		bound, reached net.IP
		host           string
		allow          bool
		want           int
	}{
		{net.IPv4zero, loopback, "localhost", false, http.StatusOK},
		{net.IPv4zero, network, "localhost", false, http.StatusForbidden},
		{net.IPv4zero, network, "proxy.example", true, http.StatusOK},
		{loopback, loopback, "proxy.example", true, http.StatusForbidden},
	} {
		s, _ := start(t, c.bound, c.allow)
		s.Ready(proxy.New(nil, &schema.Schema{}, proxy.Options{}))
		ctx := context.WithValue(t.Context(), http.LocalAddrContextKey, &net.TCPAddr{IP: c.reached})
		reply := httptest.NewRecorder()
		s.http.Handler.ServeHTTP(reply, httptest.NewRequestWithContext(ctx, http.MethodGet, "http://"+c.host+"/", nil))
		if reply.Code != c.want {
			t.Errorf("%+v: got %d", c, reply.Code)
		}
	}
}

func TestConnectionLimit(t *testing.T) {
	s, addr := start(t, net.IPv4zero, false)
	ask := func() (net.Conn, bool) {
		c, err := net.Dial("tcp", addr)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { c.Close() })
		_, _ = io.WriteString(c, "GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n")
		_, err = c.Read(make([]byte, 1))
		return c, err == nil
	}
	var last net.Conn
	for i := range maxConnections {
		var answered bool
		if last, answered = ask(); !answered {
			t.Fatal("refused connection", i)
		}
	}
	if _, answered := ask(); answered {
		t.Error("one past the limit was answered")
	}
	last.Close()
	testserver.Eventually(t, "there is room", func() bool { return s.connections.Load() < maxConnections })
	if _, answered := ask(); !answered {
		t.Error("a freed place was not given out")
	}
}
