package proxy

import (
	"bytes"
	"strings"
	"sync"

	"github.com/throughline/throughline/proxy/passthrough"
	"github.com/throughline/throughline/proxy/resp"
)

const invalidateChannel = "__redis__:invalidate"

// A gate passes RESP3 pushes on in order, from any goroutine. A connection
// holds its gates while it has replies to send, since a push must not overtake
// the reply that it is about.
type gate struct {
	deliver func(pushes []passthrough.Reply) // called under mu

	mu      sync.Mutex
	held    bool
	waiting []passthrough.Reply
	size    int
}

// post returns how many bytes wait.
func (g *gate) post(pushes ...passthrough.Reply) int {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.held {
		g.deliver(pushes)
		return 0
	}
	for _, push := range pushes {
		g.waiting, g.size = append(g.waiting, push), g.size+len(push)
	}
	return g.size
}

// set delivers what waits, and then holds or lets pass what comes.
func (g *gate) set(held bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.waiting) > 0 {
		g.deliver(g.waiting)
	}
	g.held, g.waiting, g.size = held, nil, 0
}

func (c *conn) setGates(held bool) {
	c.holding = held
	if c.tracker != nil {
		c.tracker.gate.set(held)
	}
	c.mailbox.set(held)
}

// holdPushes takes no lock for a connection that neither tracks nor subscribes.
func (c *conn) holdPushes() {
	if !c.holding && (c.tracker != nil || c.subscribed()) {
		c.setGates(true)
	}
}

// releasePushes must follow a flush.
func (c *conn) releasePushes() {
	if c.holding {
		c.setGates(false)
	}
}

// deliverPushes sends the replies so far, and then the pushes so far.
func (c *conn) deliverPushes() {
	if c.holding {
		c.flush()
		c.setGates(true)
	}
}

// post sends pushes through g. As in Redis, a client that falls too far behind is cut off.
func (c *conn) post(g *gate, pushes ...passthrough.Reply) {
	if g.post(pushes...)+c.outbox.Unsent() > c.server.limits.Output && !c.dropped.Swap(true) {
		c.server.log.Warn("closed a connection whose unread pushes are over limits.output", "client", c.socket.RemoteAddr())
		resp.Cut(c.socket)
	}
}

// pushOf encodes a push of the given kind.
func pushOf(kind string, rest ...passthrough.Reply) passthrough.Reply {
	push := arrayOf(append([]passthrough.Reply{bulkOf(kind)}, rest...)...)
	push[0] = '>'
	return push
}

func bulkOf(text string) passthrough.Reply {
	var w resp.Writer
	w.Strings(text)
	return w.Buf
}

func intOf(n int64) passthrough.Reply {
	var w resp.Writer
	w.Int(n)
	return w.Buf
}

var nullReply = passthrough.Reply("_\r\n")

// sendPushes is the mailbox's deliver: it gives pushes the client's protocol.
func (c *conn) sendPushes(pushes []passthrough.Reply) {
	c.mu.Lock()
	resp3 := c.client.resp3
	c.mu.Unlock()
	var out []byte
	for _, push := range pushes {
		parts := push.Elements()
		kind := string(parts[0].Text())
		switch {
		case kind == "ssubscribe" || kind == "sunsubscribe":
			c.subscriber.shards.Store(parts[2].Int())
		case strings.HasSuffix(kind, "subscribe"):
			c.subscriber.channels.Store(parts[2].Int())
		case !resp3 && (!c.subscribed() || kind == "tracking-redir-broken"):
			continue // the client would take it for a reply
		case !resp3 && kind == "invalidate":
			parts = []passthrough.Reply{bulkOf("message"), bulkOf(invalidateChannel), parts[1]}
		}
		if !resp3 {
			for i, part := range parts {
				if bytes.Equal(part, nullReply) {
					parts[i] = passthrough.Reply("$-1\r\n")
				}
			}
			push = arrayOf(parts...)
		}
		out = append(out, push...)
	}
	c.outbox.Send(out)
}
