package proxy

import (
	"errors"
	"io"
	"os"
	"slices"
	"time"

	"github.com/throughline/throughline/backend"
	"github.com/throughline/throughline/proxy/passthrough"
	"github.com/throughline/throughline/proxy/resp"
)

// Replies from Redis cannot be left unread, since others wait behind them. So a
// long pipeline goes in windows, whose length follows the size of its replies.
const (
	firstWindow = 64
	maxWindow   = 1024
	windowBytes = 4 << 20
)

func newUpstream(url string, s *Server) *passthrough.Upstream {
	if url == "" {
		return nil
	}
	return passthrough.New(url, passthrough.Options{Timeout: s.limits.CommandTimeout, Replies: s.limits.Output})
}

// home is the logical database in which a connection starts, and in which the
// proxy keeps its own keys.
func (s *Server) home() int64 {
	if s.redis == nil {
		return 0
	}
	return s.redis.Home()
}

func (c *conn) target() passthrough.Target {
	return passthrough.Target{DB: c.client.db, RESP3: c.client.resp3}
}

// relayError gives a failure of Redis the code that tells whether anything was written.
func relayError(err error, writes bool) error {
	switch refusal, refused := errors.AsType[passthrough.Refusal](err); {
	case refused:
		return replyError(refusal)
	case writes && !errors.Is(err, passthrough.ErrNotSent):
		return replyError("UNKNOWN " + err.Error())
	case errors.Is(err, passthrough.ErrTooBig):
		return replyError("ERR " + err.Error())
	}
	return replyError("TRYAGAIN " + err.Error())
}

// relay runs b, which holds the plain parts of requests.
func (c *conn) relay(b *passthrough.Batch, requests []request) {
	if c.tracker.needsLink(requests) {
		c.server.redis.DoOn(c.tracker.linkTo, c.target(), b)
	} else {
		c.server.redis.Do(c.id, c.target(), b)
	}
}

// ask runs one command on a shared link. Of a cluster's masters it takes the given one, if any.
func (c *conn) ask(master string, args [][]byte, writes bool) (passthrough.Reply, error) {
	var b passthrough.Batch
	b.AddAt(master, args)
	c.relay(&b, nil)
	reply, err := b.Reply(0)
	if err != nil {
		return nil, relayError(err, writes)
	}
	return reply, nil
}

func (c *conn) finishRelays() {
	run, b := &c.run, &c.run.batch
	for i := range run.requests {
		b.AddFor(run.requests[i].name(), run.requests[i].plain)
	}
	start := backend.Now()
	c.relay(b, run.requests)
	c.timed(relaying, start, run.requests)
	if run.full() {
		run.window = min(max(windowBytes/(b.Size()/b.Len()+1), 1), maxWindow)
	} else {
		run.window = firstWindow
	}
	c.answerRelayed(run.requests)
}

// answerRelayed hands all of the batch's replies to the outbox, whose memory is
// accounted for, and only then waits for the client.
func (c *conn) answerRelayed(requests []request) {
	b, sent := &c.run.batch, false
	for i := range requests {
		req := &requests[i]
		reply, err := b.Reply(i)
		if err != nil {
			c.server.writeError(&c.out, relayError(err, req.writes))
		} else if reply = req.listing.visible(reply); len(c.out.Buf)+len(reply) < flushSize {
			c.out.Buf = append(c.out.Buf, reply...)
		} else {
			c.outbox.Send(c.out.Buf)
			c.outbox.Send(reply)
			c.out.Buf, sent = c.out.Buf[:0], true
		}
	}
	if b.Reset(); sent {
		c.flush()
	}
}

// block runs a command that may wait in Redis. It ends when the client goes or
// the server stops, so that nothing is popped for nobody.
func (c *conn) block(req request) {
	c.leave() // a reload does not wait for it
	c.flush()
	c.releasePushes()
	b := &c.run.batch
	b.Add(req.plain)
	c.server.redis.Block(c.target(), b, func(link *passthrough.Link) (waits bool) {
		patience, _ := req.remote.Blocks(req.plain)
		if name := req.name(); name == "wait" || name == "waitaof" {
			// Redis waits for a connection's own writes, and the client's went by
			// another. Without this one, which follows them, it would answer at once.
			_, _ = link.Ask("PUBLISH", waitChannel, "")
		}
		link.Block(b, patience, c.readAhead, c.wake)
		if _, err := b.Reply(0); err != nil && c.input.err != nil {
			c.ended = true
		}
		waits, c.input.err = c.input.err == nil, nil
		_ = c.socket.SetReadDeadline(time.Time{})
		if c.server.stopping.Err() != nil || c.dropped.Load() {
			c.wake()
		}
		return waits
	})
	c.holdPushes()
	requests := []request{req}
	c.tracker.cannotTrack(requests)
	c.answerRelayed(requests)
}

// An input is a client's socket, preceded by what was read while it was blocked.
type input struct {
	socket io.Reader
	ahead  []byte
	err    error // that ended the last reading ahead, unless it was a wake
}

func (in *input) Read(p []byte) (int, error) {
	if in.ahead == nil {
		return in.socket.Read(p)
	}
	n := copy(p, in.ahead)
	if in.ahead = in.ahead[n:]; len(in.ahead) == 0 {
		in.ahead = nil
	}
	return n, nil
}

// readAhead returns at a wake, or when the client is gone: only reading shows that.
func (c *conn) readAhead() {
	in := &c.input
	defer c.guard.queued.Release()
	for buf := make([]byte, 512); in.err == nil; {
		n, err := in.socket.Read(buf)
		in.ahead, in.err = append(in.ahead, buf[:n]...), err
		if len(in.ahead) > c.server.limits.Request || c.guard.queued.Hold(len(in.ahead)/flushSize*flushSize) != nil {
			in.err = resp.ErrBudget
		}
	}
	if errors.Is(in.err, os.ErrDeadlineExceeded) && c.server.stopping.Err() == nil && !c.dropped.Load() {
		in.err = nil
	}
}

// wake makes the connection's goroutine return from a read.
func (c *conn) wake() { _ = c.socket.SetReadDeadline(time.Now()) }

// drop ends the connection from any goroutine, once its replies are sent.
func (c *conn) drop() {
	c.dropped.Store(true)
	c.wake()
}

// answerMixed runs a read that names keys of both kinds.
func (c *conn) answerMixed(req request) {
	if replies, err := c.transact([]request{req}, &watchlist{}); err != nil {
		c.server.writeError(&c.out, err)
	} else {
		c.out.Buf = append(c.out.Buf, replies[0]...)
	}
	c.replied()
}

// merge joins the replies to the two parts of a request. Counts add up, and
// arrays interleave.
func (r *request) merge(rows, plain passthrough.Reply) []byte {
	var w resp.Writer
	switch {
	case r.mapped == nil:
		return slices.Concat(rows, r.listing.visible(plain))
	case rows.IsError():
		return rows
	case plain.IsError():
		return plain
	case rows[0] == ':':
		w.Int(rows.Int() + plain.Int())
		return w.Buf
	}
	parts := map[bool][]passthrough.Reply{true: rows.Elements(), false: plain.Elements()}
	w.Array(len(r.mapped))
	for _, mapped := range r.mapped {
		w.Buf, parts[mapped] = append(w.Buf, parts[mapped][0]...), parts[mapped][1:]
	}
	return w.Buf
}
