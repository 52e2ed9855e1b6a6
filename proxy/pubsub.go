package proxy

import (
	"bytes"
	"strings"
	"sync/atomic"

	"github.com/throughline/throughline/proxy/passthrough"
)

const errNoPubSub replyError = "ERR pub/sub needs the redis setting, but for the channel " + invalidateChannel

// A subscriber holds a connection's subscriptions. Its link speaks RESP3
// whatever the client does, so that pushes can be told from replies.
type subscriber struct {
	link             *passthrough.Subscriber
	channels, shards atomic.Int64 // as the client was last told; channels includes patterns
}

func (c *conn) subscribed() bool { return c.subscriber.channels.Load()+c.subscriber.shards.Load() > 0 }

var subscribedPing = define("ping", -1, 0, keySpec{}, func(c *call) error {
	if len(c.args) > 2 {
		return arityError(c.command)
	}
	c.Array(2)
	c.Strings("pong", string(bytes.Join(c.args[1:], nil)))
	return nil
}, "")

// whileSubscribed holds a RESP2 subscriber to the commands that Redis allows it.
func whileSubscribed(req *request) error {
	switch name := req.name(); {
	case name == "ping":
		req.command = subscribedPing
	case name != "quit" && name != "reset" && !strings.HasSuffix(name, "subscribe"):
		return errorf("Can't execute '%s': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET are allowed in this context", name)
	}
	return nil
}

// subscribe serves all six commands. Their confirmations are pushes, and go
// through the mailbox to keep their places among the messages.
func subscribe(c *call) error {
	if name := c.command.name; name == "subscribe" || name == "ssubscribe" {
		if err := refuseReserved(c.args[1:]); err != nil {
			return err
		}
	}
	conn := c.conn
	conn.flush()
	conn.setGates(true)
	err := conn.changeSubscriptions(c.command.name, c.args)
	conn.deliverPushes()
	if err != nil {
		c.conn.server.writeError(c.Writer, err) // not returned: the output has moved on since the call began
	}
	switch link := conn.subscriber.link; {
	case !conn.subscribed():
		conn.unsubscribeAll()
	case link != nil && link.Lost():
		conn.drop()
	}
	return nil
}

func (c *conn) changeSubscriptions(name string, args [][]byte) (err error) {
	s := &c.subscriber
	if s.link == nil {
		if c.server.redis == nil || strings.HasSuffix(name, "unsubscribe") {
			return c.subscribeLocally(name, args[1:])
		}
		listener := passthrough.Listener{Push: c.hearMessage, Lost: func() {
			if c.subscribed() { // only reconnecting makes a client subscribe again
				c.drop()
			}
		}}
		if s.link, err = c.server.redis.NewSubscriber(listener); err != nil {
			return relayError(err, false)
		}
	}
	refusal, err := s.link.Change(name, args)
	if err != nil {
		return relayError(err, false)
	} else if refusal != nil {
		return replyError(refusal.Text())
	}
	return nil
}

// subscribeLocally needs no Redis, since it knows only the channel of invalidations.
func (c *conn) subscribeLocally(name string, channels [][]byte) error {
	count := c.subscriber.channels.Load()
	if name == "sunsubscribe" {
		count = 0
	}
	if len(channels) == 0 && name == "unsubscribe" && count > 0 {
		channels = passthrough.Args(invalidateChannel)
	} else if len(channels) == 0 {
		c.post(&c.mailbox, pushOf(name, nullReply, intOf(count)))
	}
	for _, channel := range channels {
		switch known := string(channel) == invalidateChannel; {
		case known && name == "subscribe":
			count = 1
		case known && name == "unsubscribe":
			count = 0
		case !strings.HasSuffix(name, "unsubscribe"):
			return errNoPubSub
		}
		c.post(&c.mailbox, pushOf(name, bulkOf(string(channel)), intOf(count)))
	}
	return nil
}

// hearMessage drops the proxy's own messages, and keyspace notifications of
// keys that the client may not see.
func (c *conn) hearMessage(push passthrough.Reply) {
	if parts := push.Elements(); bytes.HasSuffix(parts[0].Text(), []byte("message")) {
		channel, payload := parts[len(parts)-2].Text(), parts[len(parts)-1].Text()
		_, key, _ := bytes.Cut(channel, []byte("__:"))
		if reserved(channel) ||
			bytes.HasPrefix(channel, []byte("__keyspace@")) && c.hidden(key) ||
			bytes.HasPrefix(channel, []byte("__keyevent@")) && c.hidden(payload) {
			return
		}
	}
	c.post(&c.mailbox, push)
}

func (c *conn) hidden(key []byte) bool { return reserved(key) || !c.maySee(key) }

func (c *conn) unsubscribeAll() {
	s := &c.subscriber
	if s.link != nil {
		s.link.Close()
		s.link = nil
	}
	s.channels.Store(0)
	s.shards.Store(0)
}
