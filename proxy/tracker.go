package proxy

import (
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/throughline/throughline/backend"
	"github.com/throughline/throughline/proxy/passthrough"
	"github.com/throughline/throughline/schema"
)

const (
	maxTracked    = 50_000  // mapped keys for each connection; Redis bounds the others
	maxTrackedKey = 1 << 10 // a longer key is invalidated at once
)

// A tracker tells a client when the copies that it keeps must go. The store
// watches mapped keys for it, and Redis those read on its link. Methods that
// take requests accept a nil tracker.
type tracker struct {
	trackingMode
	conn     *conn
	caching  bool         // CLIENT CACHING applies to the next command
	redirect atomic.Int64 // the client that gets the pushes, or 0
	gate     gate

	link, notices *passthrough.Link // one and the same in RESP3
	resp3         bool              // when they were opened

	mu     sync.Mutex
	copies *simplelru.LRU[string, *clientCopy]
}

// A clientCopy is a mapped key that the client may hold.
type clientCopy struct {
	watch *backend.Watch // used by the connection's goroutine only
}

func newTracker(c *conn) *tracker {
	t := &tracker{conn: c}
	t.gate.deliver = t.forward
	t.copies, _ = simplelru.NewLRU[string, *clientCopy](maxTracked+1, nil) // fails only for a size below 1
	return t
}

// covers reports whether the client may cache req's reply, and uses CLIENT CACHING up.
func (t *tracker) covers(req *request, inMulti bool) bool {
	covered := !t.optIn && !t.optOut || t.optIn == t.caching
	var name string
	if req.command != nil {
		name = req.command.name
	}
	if inMulti {
		t.caching = t.caching || name == "client|caching"
	} else if name != "multi" && !strings.HasPrefix(name, "client|") {
		t.caching = false
	}
	return covered
}

func isTracked(req request) bool { return req.tracked }

// keyNames returns the mapped keys of requests as the client spelled them.
func keyNames(requests []request) (names []string) {
	for _, req := range requests {
		for name := range req.command.keys.of(req.args) {
			names = append(names, string(name))
		}
	}
	return names
}

// read is Store.Read for keys that the client will cache. A key that is watched
// already keeps its watch, which covers whatever the client got earlier.
func (t *tracker) read(names []string, keys []schema.Key) []backend.Result {
	store, fresh := t.conn.server.store, make([]*clientCopy, len(names))
	for i, name := range names {
		fresh[i] = t.remember(name)
	}
	if !slices.ContainsFunc(fresh, func(held *clientCopy) bool { return held != nil }) {
		return store.Read(keys)
	}
	rows := make([]backend.Result, len(keys))
	for i, w := range store.Track(keys, func(i int) { t.outdated(names[i], fresh[i]) }) {
		if w.Err != nil { // the watch may not have reached the row, so later reads cannot rely on it
			t.outdated(names[i], fresh[i])
		}
		t.mu.Lock()
		held, ok := t.copies.Peek(names[i])
		t.mu.Unlock()
		if rows[i] = w.Result; ok && held == fresh[i] {
			held.watch = w
		} else {
			w.Stop()
		}
	}
	return rows
}

// remember returns nil unless name needs a new watch.
func (t *tracker) remember(name string) *clientCopy {
	if len(t.prefixes) > 0 && !slices.ContainsFunc(t.prefixes, func(p string) bool { return strings.HasPrefix(name, p) }) {
		return nil
	} else if len(name) > maxTrackedKey {
		t.invalidate(name)
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if _, ok := t.copies.Get(name); ok {
		return nil
	}
	if t.copies.Len() >= maxTracked {
		oldest, held, _ := t.copies.RemoveOldest()
		held.stop()
		t.invalidate(oldest)
	}
	held := &clientCopy{}
	t.copies.Add(name, held)
	return held
}

func (held *clientCopy) stop() {
	if held.watch != nil {
		held.watch.Stop()
	}
}

func (t *tracker) outdated(name string, held *clientCopy) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if current, ok := t.copies.Peek(name); ok && current == held {
		t.copies.Remove(name)
		t.invalidate(name)
	}
}

func (t *tracker) invalidate(name string) {
	t.conn.post(&t.gate, pushOf("invalidate", arrayOf(bulkOf(name))))
}

// cannotTrack invalidates what requests read where nothing watches for the client.
func (t *tracker) cannotTrack(requests []request) {
	for _, req := range requests {
		if t == nil || !req.tracked || req.writes {
			continue
		}
		if req.command == nil {
			names, _ := t.conn.server.redis.AppendKeys(nil, req.remote, req.args) // prepare has found them before
			for _, name := range names {
				t.invalidate(string(name))
			}
			continue
		}
		for name := range req.command.keys.of(req.args) {
			t.invalidate(string(name))
		}
		if req.route == mixing {
			for _, name := range req.plain[1:] {
				t.invalidate(string(name))
			}
		}
	}
}

// overwrites are the commands that change their keys whenever they succeed.
var overwrites = strings.Fields("set setex psetex mset getset hset hmset incr incrby decr decrby hincrby")

// expectWrites carries out NOLOOP: as in Redis, a key that the client writes
// stops being tracked without a push. Call settle with the outcome. In BCAST
// mode the client relies on hearing of later changes, so it gets the push.
func (t *tracker) expectWrites(requests []request) (settle func(written bool)) {
	if t == nil || !t.noLoop || t.broadcast {
		return func(bool) {}
	}
	muted := map[string]*clientCopy{}
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, name := range keyNames(slices.DeleteFunc(slices.Clone(requests), func(req request) bool {
		return !slices.Contains(overwrites, req.name()) || req.name() == "set" && len(req.args) > 3
	})) {
		if held, ok := t.copies.Peek(name); ok {
			t.copies.Remove(name)
			muted[name] = held
		}
	}
	return func(written bool) {
		for name, held := range muted {
			if held.stop(); !written {
				t.invalidate(name)
			}
		}
	}
}

// needsLink reports whether Redis must know that requests come from this client.
func (t *tracker) needsLink(requests []request) bool {
	return t != nil && slices.ContainsFunc(requests, func(req request) bool {
		return req.tracked && !t.broadcast || req.writes && t.noLoop
	})
}

// connect returns the link on which Redis tracks the client's reads.
func (t *tracker) connect() (_ *passthrough.Link, err error) {
	redis, target := t.conn.server.redis, t.conn.target()
	if t.link != nil {
		if !t.link.Lost() && !t.notices.Lost() && t.resp3 == target.RESP3 {
			return t.link, nil
		}
		t.disconnect()
		t.invalidateAll()
	}
	defer func() {
		if err != nil {
			t.disconnect()
		}
	}()
	broadcast := t.broadcast
	listener := passthrough.Listener{Push: t.hear, Lost: func() {
		if t.invalidateAll(); broadcast { // no read of the client's would bring the link back
			t.conn.drop()
		}
	}}
	if t.link, err = redis.Dial(target, listener); err != nil {
		return nil, err
	}
	if t.notices, t.resp3 = t.link, target.RESP3; !t.resp3 {
		if t.notices, err = redis.Dial(passthrough.Target{DB: target.DB, RESP3: true}, listener); err != nil {
			return nil, err
		}
	}
	return t.link, t.enable(t.trackingMode)
}

// enable turns tracking on in Redis, or adds to it.
func (t *tracker) enable(mode trackingMode) error {
	words := []string{"CLIENT", "TRACKING", "ON"}
	if t.notices != t.link {
		id, err := t.notices.Ask("CLIENT", "ID")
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
	_, err := t.link.Ask(words...)
	return err
}

func (t *tracker) disconnect() {
	for _, link := range []*passthrough.Link{t.link, t.notices} {
		if link != nil {
			link.Close()
		}
	}
	t.link, t.notices = nil, nil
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

// forward is the gate's deliver.
func (t *tracker) forward(pushes []passthrough.Reply) {
	to := t.conn
	if id := t.redirect.Load(); id != 0 {
		if to = t.conn.server.connection(id); to == nil {
			to, pushes = t.conn, []passthrough.Reply{pushOf("tracking-redir-broken", intOf(id))}
		}
	}
	to.post(&to.mailbox, pushes...)
}

// stopTracking drops the pushes that are still held.
func (c *conn) stopTracking() {
	t := c.tracker
	if t == nil {
		return
	}
	c.tracker = nil
	t.disconnect()
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, held := range t.copies.Values() {
		held.stop()
	}
	t.copies.Purge()
}
