package proxy

import (
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/throughline/throughline/proxy/resp"
)

const (
	flushSize = 64 << 10               // output is sent early once it is this long
	linger    = 250 * time.Millisecond // how long a client has to stop writing before a close
)

// A conn is one client's connection. Only its own goroutine uses it, but for
// socket, outbox, mailbox, drop and describe.
type conn struct {
	*edition    // nil between commands that arrive apart
	lastEdition int64

	server *Server
	id     int64
	opened time.Time
	socket net.Conn
	in     *resp.Reader
	out    resp.Writer // whole replies that the outbox has not been given
	tab    *resp.Tab   // pays for out, and for replies that wait for a commit
	outbox *resp.Outbox
	login  login
	guard  guard
	ended  bool // no further command may run

	input   input
	dropped atomic.Bool // another goroutine has ended it

	multi      multi
	watched    watchlist
	subscriber subscriber
	tracker    *tracker // nil while tracking is off
	mailbox    gate     // the pushes for this client
	holding    bool     // its gates are held

	run     run
	current call // reused, so that a call allocates nothing

	mu     sync.Mutex // held to change client or tracker, and by others to read them
	client client
}

func newConn(s *Server, socket net.Conn, id int64) *conn {
	c := &conn{
		server: s,
		id:     id,
		opened: time.Now(),
		socket: socket,
		in:     resp.NewReader(s.limits),
		tab:    s.budget.Tab(),
		outbox: resp.NewOutbox(socket, s.limits.WriteTimeout),
	}
	c.out.Charge(c.tab, 2*flushSize)
	c.current = call{conn: c, Writer: &c.out}
	c.input.socket, c.client.db, c.mailbox.deliver = socket, s.home(), c.sendPushes
	c.run.window, c.run.eachName = firstWindow, c.run.yieldNames
	return c
}

func (c *conn) serve() {
	c.guard.reply = nil // the tab counts replies
	defer c.close()
	defer c.forget()
	defer c.server.contain(new(error))
	for !c.ended && c.in.Fill(&c.input) == nil {
		c.holdPushes()
		c.answerInput()
		c.flush()
		c.releasePushes()
	}
}

// forget lets go of all that the connection holds in the store and in Redis.
func (c *conn) forget() {
	c.letGo()
	c.out.Release()
	c.endMulti()
	c.stopTracking()
	c.unsubscribeAll()
}

// answerInput runs every whole command that has arrived.
func (c *conn) answerInput() {
	var count int64
	var args [][]byte
	var err error
	for ; !c.ended; count++ {
		if args, err = c.in.Next(); args == nil {
			break
		}
		c.dispatch(args)
	}
	c.leave()
	c.server.processed.Add(count)
	// An idle connection must not pin a big request.
	c.current.request, c.current.rows = request{}, nil
	c.run.trim()

	if errors.Is(err, resp.ErrHTTP) {
		c.server.log.Warn("closing a connection that sent an HTTP request", "client", c.socket.RemoteAddr())
	} else if err != nil {
		c.server.writeError(&c.out, err)
	}
	c.ended = c.ended || err != nil
}

// replied is called between replies, so that output never piles up unbounded.
func (c *conn) replied() {
	if len(c.out.Buf) >= flushSize {
		c.flush()
	}
}

func (c *conn) flush() {
	c.outbox.Take(&c.out)
	if c.outbox.Wait(c.server.limits.Output) != nil {
		c.ended = true
	}
}

// close delivers the last replies. Input is discarded meanwhile: the client may
// not read before it has finished writing, and closing a socket with unread
// input resets it, which can destroy replies on their way.
func (c *conn) close() {
	var discarding sync.WaitGroup
	_ = c.socket.SetReadDeadline(time.Time{})
	discarding.Go(func() { _, _ = io.Copy(io.Discard, c.socket) })
	if err := c.outbox.Wait(0); errors.Is(err, os.ErrDeadlineExceeded) {
		c.server.log.Warn("closed a connection that does not read its replies",
			"client", c.socket.RemoteAddr(), "limits.output_timeout", c.server.limits.WriteTimeout)
	}
	if socket, ok := c.socket.(interface{ CloseWrite() error }); ok {
		_ = socket.CloseWrite()
	}
	_ = c.socket.SetReadDeadline(time.Now().Add(linger))
	discarding.Wait()
	_ = c.socket.Close()
}

// emptied returns s ready for reuse, or nil if it has grown past keep elements.
func emptied[T any](s []T, keep int) []T {
	if cap(s) > keep {
		return nil
	}
	return s[:0]
}
