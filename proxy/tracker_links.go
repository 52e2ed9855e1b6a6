package proxy

import (
	"slices"
	"strconv"

	"github.com/throughline/throughline/proxy/passthrough"
)

// This file has Redis track a client's unmapped keys.

// A trackingLink is where one master tracks the client's reads.
type trackingLink struct {
	reads, notices *passthrough.Link // one and the same in RESP3
	resp3          bool              // when they were opened
}

func (l *trackingLink) lost() bool { return l.reads.Lost() || l.notices.Lost() }

func (l *trackingLink) close() {
	for _, link := range []*passthrough.Link{l.reads, l.notices} {
		if link != nil {
			link.Close()
		}
	}
}

// needsLink reports whether Redis must know that requests come from this client.
func (t *tracker) needsLink(requests []request) bool {
	return t != nil && slices.ContainsFunc(requests, func(req request) bool {
		return req.tracked && !t.broadcast || req.writes && t.noLoop
	})
}

// linkTo returns the link on which a master tracks the client's reads.
func (t *tracker) linkTo(master string) (*passthrough.Link, error) {
	resp3 := t.conn.client.resp3
	if l := t.links[master]; l != nil && !l.lost() && l.resp3 == resp3 {
		return l.reads, nil
	}
	for addr, l := range t.links {
		if addr == master || l.lost() {
			l.close()
			delete(t.links, addr)
			t.invalidateAll()
		}
	}
	l := &trackingLink{resp3: resp3}
	if err := t.connect(master, l); err != nil {
		l.close()
		return nil, err
	}
	t.links[master] = l
	return l.reads, nil
}

func (t *tracker) connect(master string, l *trackingLink) (err error) {
	redis, target, broadcast := t.conn.server.redis, t.conn.target(), t.broadcast
	// A master says nothing of keys that were missing when their slot left it.
	missed := func(forGood bool) {
		if t.invalidateAll(); forGood && broadcast { // no read of the client's would bring the link back
			t.conn.drop()
		}
	}
	if t.stopMoves == nil {
		t.stopMoves = redis.OnMove(missed)
	}
	listener := passthrough.Listener{Push: t.hear, Lost: func() { missed(true) }}
	if l.reads, err = redis.Dial(master, target, listener); err != nil {
		return err
	}
	if l.notices = l.reads; !l.resp3 {
		if l.notices, err = redis.Dial(master, passthrough.Target{DB: target.DB, RESP3: true}, listener); err != nil {
			return err
		}
	}
	return l.enable(t.trackingMode)
}

// connectAll is for BCAST mode, in which every master has something to say.
func (t *tracker) connectAll() error {
	for {
		masters, err := t.conn.server.redis.Masters()
		// Asking again shows a master that came before OnMove would have told of it.
		i := slices.IndexFunc(masters, func(master string) bool { return t.links[master] == nil })
		if i < 0 {
			return err
		}
		if _, err := t.linkTo(masters[i]); err != nil {
			return err
		}
	}
}

// enable turns tracking on in Redis, or adds to it.
func (l *trackingLink) enable(mode trackingMode) error {
	words := []string{"CLIENT", "TRACKING", "ON"}
	if l.notices != l.reads {
		id, err := l.notices.Ask("CLIENT", "ID")
		if err != nil {
			return err
		}
		words = append(words, "REDIRECT", strconv.FormatInt(id.Int(), 10))
	}
	if mode.broadcast {
		words = append(words, "BCAST")
	}
	if mode.noLoop {
		words = append(words, "NOLOOP")
	}
	for _, prefix := range mode.prefixes {
		words = append(words, "PREFIX", prefix)
	}
	_, err := l.reads.Ask(words...)
	return err
}

func (t *tracker) disconnect() {
	if t.stopMoves != nil {
		t.stopMoves()
	}
	for _, l := range t.links {
		l.close()
	}
}

func (t *tracker) invalidateAll() { t.conn.post(&t.gate, pushOf("invalidate", nullReply)) }

// hear passes on Redis's invalidations, without the keys that the client may not see.
func (t *tracker) hear(push passthrough.Reply) {
	switch parts := push.Elements(); {
	case string(parts[0].Text()) != "invalidate":
	case parts[1].IsNull():
		t.invalidateAll()
	default:
		keys := slices.DeleteFunc(parts[1].Elements(), func(key passthrough.Reply) bool { return t.conn.hidden(key.Text()) })
		if len(keys) > 0 {
			t.conn.post(&t.gate, pushOf("invalidate", arrayOf(keys...)))
		}
	}
}
