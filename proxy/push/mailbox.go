package push

import (
	"bytes"
	"strings"
	"sync/atomic"

	"github.com/throughline/throughline/proxy/resp"
)

const invalidateChannel = "__redis__:invalidate"

// A Mailbox is the Queue that ends at a client. Any goroutine may use it.
type Mailbox struct {
	*Queue
	RESP3 atomic.Bool // the client's protocol

	channels, shards atomic.Int64 // subscriptions, as the client was last told; channels includes patterns
}

// NewMailbox returns that of a client who speaks RESP2.
func NewMailbox(socket Socket) *Mailbox {
	m := &Mailbox{}
	m.Queue = NewQueue(socket, m.send)
	return m
}

// Subscribed reports whether the client has been told of a subscription that still holds.
func (m *Mailbox) Subscribed() bool { return m.channels.Load()+m.shards.Load() > 0 }

// send gives pushes the client's protocol.
func (m *Mailbox) send(pushes []resp.Reply) {
	resp3 := m.RESP3.Load()
	var out []byte
	for _, push := range pushes {
		parts := push.Elements()
		kind := string(parts[0].Text())
		switch {
		case kind == "ssubscribe" || kind == "sunsubscribe":
			m.shards.Store(parts[2].Int())
		case strings.HasSuffix(kind, "subscribe"):
			m.channels.Store(parts[2].Int())
		case !resp3 && (!m.Subscribed() || kind == "tracking-redir-broken"):
			continue // the client would take it for a reply
		case !resp3 && kind == "invalidate":
			parts = []resp.Reply{resp.BulkOf("message"), resp.BulkOf(invalidateChannel), parts[1]}
		}
		if !resp3 {
			for i, part := range parts {
				if bytes.Equal(part, resp.Null) {
					parts[i] = resp.Reply("$-1\r\n")
				}
			}
			push = resp.ArrayOf(parts...)
		}
		out = append(out, push...)
	}
	m.socket.Send(out)
}
