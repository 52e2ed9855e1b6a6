package proxy

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"sync/atomic"
	"time"

	"github.com/throughline/throughline/proxy/resp"
)

const (
	errTooManyClients replyError = "ERR max number of clients reached; see limits.connections"
	errAuthTimeout    replyError = "NOAUTH Authentication required within limits.auth_timeout."

	refusalTime = time.Second // for telling a client that there is no room, handshake included
	smallReply  = 64 << 10    // is built without asking the budget
	largeReply  = 256 << 10
	maxBuilders = 1 // of large replies at once
)

// A guard holds a connection to the limits that no single command can check.
type guard struct {
	patience *time.Timer // ends a connection that has not authenticated
	building atomic.Bool // holds a place among the server's builders

	// Parts of the server's budget. The outbox has one of its own.
	input, reply, queued *resp.Share
}

// serveGuarded serves the connection within the server's limits.
func (c *conn) serveGuarded() {
	s, g := c.server, &c.guard
	if socket, ok := c.socket.(*tls.Conn); ok {
		ctx, cancel := context.WithTimeout(s.stopping, s.limits.AuthTimeout)
		err := socket.HandshakeContext(ctx)
		cancel()
		if err != nil {
			s.log.Debug("TLS handshake failed", "client", socket.RemoteAddr(), "error", err)
			resp.Cut(socket)
			return
		}
	}
	wake := func() { _ = c.socket.SetReadDeadline(time.Now()) }
	g.input, g.reply = s.budget.Share(wake), s.budget.Share(nil)
	g.queued = s.budget.Share(func() { // an idle client would keep its queue for ever
		s.log.Warn("closing a connection with queued commands", "client", c.socket.RemoteAddr(), "cause", resp.ErrBudget)
		wake()
	})
	defer g.input.Release()
	defer g.queued.Release()
	c.in.Charge(g.input)
	c.outbox.Charge(s.budget.Share(func() {
		s.log.Warn("closed a connection with unread replies", "client", c.socket.RemoteAddr(), "cause", resp.ErrBudget)
		resp.Cut(c.socket)
	}))
	g.patience = time.AfterFunc(s.limits.AuthTimeout, func() {
		if c.user() == nil {
			c.outbox.Send([]byte("-" + errAuthTimeout + "\r\n"))
			time.AfterFunc(linger, func() { resp.Cut(c.socket) })
		}
	})
	defer g.patience.Stop()
	c.logOut()
	c.serve()
}

// roomForReply checks the size of a reply as it grows. The caller defers replyBuilt.
func (c *conn) roomForReply(size int) error {
	if limit := c.server.limits.Output; size > limit {
		return fmt.Errorf("the reply would be over %d bytes; ask for less at a time, or raise limits.output", limit)
	}
	// Growing a reply leaves several times its size in garbage, which many
	// connections at once would make faster than it is collected.
	if size > largeReply && c.guard.building.CompareAndSwap(false, true) {
		c.server.builders <- struct{}{}
	}
	return c.guard.reply.Hold(size / smallReply * smallReply)
}

func (c *conn) replyBuilt() {
	c.guard.reply.Release()
	if c.guard.building.Load() && c.guard.building.Swap(false) {
		<-c.server.builders
	}
}

// turnAway tells a client that there is no room. It reads on for a moment,
// since closing with unread input can destroy the message on its way.
func turnAway(socket net.Conn) {
	defer resp.Cut(socket)
	_ = socket.SetDeadline(time.Now().Add(refusalTime))
	_, _ = io.WriteString(socket, string("-"+errTooManyClients+"\r\n"))
	_ = socket.SetDeadline(time.Now().Add(linger))
	_, _ = io.Copy(io.Discard, socket)
}
