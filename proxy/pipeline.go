package proxy

import (
	"iter"
	"slices"

	"github.com/throughline/throughline/backend"
	"github.com/throughline/throughline/proxy/passthrough"
	"github.com/throughline/throughline/proxy/resp"
	"github.com/throughline/throughline/schema"
)

const (
	maxRunKeys = 1000 // ends a run; one command is never split, so a run can be longer
	freeReply  = 256  // a write's reply of this size is never refused for lack of room
)

// A run is consecutive requests with one route, waiting to go as one batch.
// Each run ends before the next begins, so commands take effect in order.
type run struct {
	route       route
	tracked     bool
	requests    []request
	keys        []schema.Key // of all requests
	collections int          // how many of keys are such
	window      int          // how many requests may go to Redis at once

	arrived backend.Moment // of the input at hand; 0 once anything may have waited
	streak  streak

	// Storage that is reused from one run, or one request, to the next.
	ids      []byte
	names    [][]byte
	eachName iter.Seq[[]byte] // of names; made once, since making it allocates
	matched  []schema.Key
	peeked   []backend.Result
	question []byte
	batch    passthrough.Batch
}

func (r *run) yieldNames(yield func([]byte) bool) { slices.Values(r.names)(yield) }

// trim lets go of what a big request made the storage grow to.
func (r *run) trim() {
	r.arrived = 0
	clear(r.names[:cap(r.names)])
	r.names = emptied(r.names, maxRunKeys)
	r.ids = emptied(r.ids, 64*maxRunKeys)
	r.keys = emptied(r.keys, 2*maxRunKeys)
	r.matched = emptied(r.matched, maxRunKeys)
	r.peeked = emptied(r.peeked, maxRunKeys)
}

func (r *run) full() bool {
	return len(r.keys) >= maxRunKeys || r.collections >= backend.CollectionsAtOnce || r.route == relaying && len(r.requests) >= r.window
}

// dispatch answers a command or adds it to the run.
func (c *conn) dispatch(args [][]byte) {
	if c.edition == nil || c.retired.Load() {
		c.enter()
	}
	if c.recall(args) {
		return
	}
	req := request{args: args}
	if c.multi.open {
		req.args = cloneArgs(args)
		req.sent = req.args
	}
	err := c.prepare(&req)
	if c.tracker != nil {
		req.tracked = c.tracker.covers(&req, c.multi.open)
	}
	if err == nil && !c.out.RESP3 && c.subscribed() {
		err = whileSubscribed(&req)
	}
	if c.multi.open && (err != nil || req.command == nil || req.command.flags&immediate == 0) {
		if err = c.enqueue(req, err); err == nil {
			c.out.Status("QUEUED")
			c.replied()
			return
		}
	}
	if err != nil {
		c.finishRun()
		c.server.writeError(&c.out, err)
		c.replied()
		return
	}
	run := &c.run
	if req.route != run.route || req.tracked != run.tracked || run.full() {
		c.finishRun()
	}
	if !c.ended && req.route == reading && len(run.requests) == 0 && !req.tracked && c.answerLocally(&req) {
		return
	}
	// What follows may wait, as BLPOP does, and later reads must come after it.
	c.countHits()
	run.arrived = 0
	switch {
	case c.ended:
	case req.route == alone:
		c.answer(&req, nil)
	case req.route == blocking:
		c.block(req)
	case req.route == mixing:
		c.answerMixed(req)
	default:
		first := len(run.keys)
		run.keys = append(run.keys, req.keys...)
		req.keys = slices.Clip(run.keys[first:])
		for _, key := range req.keys {
			if key.Mapping.Collection != nil {
				run.collections++
			}
		}
		run.route, run.tracked, run.requests = req.route, req.tracked, append(run.requests, req)
	}
}

// answer runs a request outside a transaction, straight into the output.
func (c *conn) answer(req *request, rows []backend.Result) {
	c.current.request, c.current.rows = *req, rows
	c.current.respond()
	c.replied()
}

// respond writes the handler's reply, or else its error.
func (c *call) respond() {
	start := len(c.Buf)
	if err := c.complete(); err != nil {
		c.Truncate(start)
		c.conn.server.writeError(c.Writer, err)
	}
}

// complete runs the handler, which fails if its reply found no room.
func (c *call) complete() error {
	if err := c.invoke(); err != nil {
		return err
	}
	return c.Err()
}

// heldReply returns a Writer for a reply that cannot go to the output yet.
func (c *conn) heldReply() resp.Writer {
	w := resp.Writer{RESP3: c.out.RESP3}
	w.Charge(c.tab, freeReply)
	return w
}

// finishRun runs and answers the waiting requests.
func (c *conn) finishRun() {
	run := &c.run
	if len(run.requests) == 0 {
		return
	}
	switch run.route {
	case reading:
		c.finishReads()
	case writing:
		c.finishWrites()
	default:
		c.finishRelays()
	}
	clear(run.requests)
	run.requests, run.keys, run.collections = run.requests[:0], run.keys[:0], 0
}

func (c *conn) finishReads() {
	start := backend.Now()
	rows := c.read(c.run.requests, c.run.keys)
	c.timed(reading, start, c.run.requests)
	for i := range c.run.requests {
		req := &c.run.requests[i]
		c.answer(req, rows[:len(req.keys)])
		rows = rows[len(req.keys):]
	}
}

// read fetches keys, which are those of the requests.
func (c *conn) read(requests []request, keys []schema.Key) (rows []backend.Result) {
	if slices.ContainsFunc(requests, isTracked) {
		rows = c.tracker.read(keyNames(requests), keys)
	} else {
		rows = c.store.Read(keys)
	}
	for i, row := range rows {
		if row.Err == nil {
			c.tallies[keys[i].Mapping.Number].read[row.Tier].Add(1)
		}
	}
	return rows
}

// finishWrites holds each reply back until its write is committed.
func (c *conn) finishWrites() {
	requests := c.run.requests
	writes := make([]*backend.Write, len(requests))
	replies := make([]resp.Writer, len(requests))
	for i, req := range requests {
		reply := &replies[i]
		*reply = c.heldReply()
		writes[i] = &backend.Write{Keys: req.keys, Blind: req.blind(), Apply: func(tx *backend.Tx) error {
			reply.Truncate(0) // an earlier attempt may have been undone
			return (&call{request: req, Writer: reply, conn: c, tx: tx}).complete()
		}}
	}
	settle, start := c.tracker.expectWrites(requests), backend.Now()
	c.store.Write(writes)
	c.timed(writing, start, requests)
	settle(!slices.ContainsFunc(writes, func(w *backend.Write) bool { return w.Err != nil }))
	// All replies go to the outbox, where they can be dropped, before any wait for the client.
	if c.holding { // so that a client has dropped its copy when it sees the reply
		c.outbox.Take(&c.out)
		c.setGates(true)
	}
	sent := false
	for i, w := range writes {
		reply := &replies[i]
		if w.Err != nil {
			reply.Truncate(0)
			c.server.writeError(reply, w.Err)
		} else {
			c.countWritten(&requests[i])
		}
		if len(c.out.Buf)+len(reply.Buf) >= flushSize {
			c.outbox.Take(&c.out)
			c.outbox.Take(reply)
			sent = true
		} else {
			c.out.Buf = append(c.out.Buf, reply.Buf...)
			reply.Release()
		}
	}
	if sent || c.holding {
		c.flush()
	}
}
