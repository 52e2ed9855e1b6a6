package proxy

import (
	"slices"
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
// watches mapped keys for it, and Redis those read on its links. Methods that
// take requests accept a nil tracker.
type tracker struct {
	trackingMode
	conn     *conn
	caching  bool         // CLIENT CACHING applies to the next command
	redirect atomic.Int64 // the client that gets the pushes, or 0
	gate     gate

	links     map[string]*trackingLink // by master
	stopMoves func()

	mu     sync.Mutex
	copies *simplelru.LRU[string, *clientCopy]
}

// A clientCopy is a mapped key that the client may hold.
type clientCopy struct {
	watch *backend.Watch // used by the connection's goroutine only
}

func newTracker(c *conn) *tracker {
	t := &tracker{conn: c, links: map[string]*trackingLink{}}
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
	store, fresh := t.conn.store, make([]*clientCopy, len(names))
	for i, name := range names {
		fresh[i] = t.remember(name)
	}
	if !slices.ContainsFunc(fresh, func(held *clientCopy) bool { return held != nil }) {
		rows := store.Read(keys)
		t.compare(names, rows)
		return rows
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
	t.compare(names, rows)
	return rows
}

// compare invalidates the keys that read otherwise than their watch did. Plain SQL
// may change a row back, and the watch would then find nothing wrong.
func (t *tracker) compare(names []string, rows []backend.Result) {
	for i, name := range names {
		t.mu.Lock()
		held, ok := t.copies.Peek(name)
		t.mu.Unlock()
		if ok && held.watch != nil && rows[i].Err == nil && held.watch.Row != rows[i].Row {
			held.stop()
			t.outdated(name, held)
		}
	}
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
	c.setTracker(nil)
	t.disconnect()
	t.forgetCopies()
}

func (c *conn) setTracker(t *tracker) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.tracker = t
}

func (t *tracker) forgetCopies() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, held := range t.copies.Values() {
		held.stop()
	}
	t.copies.Purge()
}
