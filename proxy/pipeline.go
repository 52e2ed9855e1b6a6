package proxy

import (
	"slices"

	"github.com/throughline/throughline/backend"
	"github.com/throughline/throughline/proxy/resp"
	"github.com/throughline/throughline/schema"
)

// maxRunKeys ends a run. One command is never split, so a run can be longer.
const maxRunKeys = 1000

// A route is the way in which a request is run.
type route uint8

const (
	alone   route = iota // at once, when everything before it is done
	reading              // on rows fetched by one Store.Read
	writing              // in a transaction, by one Store.Write
)

// A request is a command that is ready to run.
type request struct {
	command *command
	args    [][]byte     // args[0] is the command's name
	keys    []schema.Key // the command's keys, in order
}

func (r *request) route() route {
	switch flags := r.command.flags; {
	case flags&readonly != 0:
		return reading
	case flags&deletes != 0 && !slices.ContainsFunc(r.keys, deletesData):
		return alone
	case flags&write != 0:
		return writing
	}
	return alone
}

// A run is consecutive requests with one route, waiting to go as one batch.
// Each run ends before the next begins, so commands take effect in order.
type run struct {
	route    route
	requests []request
	keys     []schema.Key // of all requests

	// Storage that is reused from one run, or one request, to the next.
	ids     []byte
	matched []schema.Key
	peeked  []backend.Result
}

// trim lets go of what a big request made the storage grow to.
func (r *run) trim() {
	r.ids = emptied(r.ids, 64*maxRunKeys)
	r.keys = emptied(r.keys, 2*maxRunKeys)
	r.matched = emptied(r.matched, maxRunKeys)
	r.peeked = emptied(r.peeked, maxRunKeys)
}

// dispatch answers a command or adds it to the run.
func (c *conn) dispatch(args [][]byte) {
	req := request{args: args}
	if err := c.prepare(&req); err != nil {
		c.finishRun()
		writeError(&c.out, err)
		c.replied()
		return
	}
	run, route := &c.run, req.route()
	if route != run.route || len(run.keys) >= maxRunKeys {
		c.finishRun()
	}
	switch {
	case c.ended:
	case route == alone:
		c.answer(&req, nil)
	case route == reading && len(run.requests) == 0 && c.peek(req.keys):
		c.answer(&req, run.peeked)
	default:
		first := len(run.keys)
		run.keys = append(run.keys, req.keys...)
		req.keys = slices.Clip(run.keys[first:])
		run.route, run.requests = route, append(run.requests, req)
	}
}

// prepare finds req's command and matches its keys, which last until the next prepare.
func (c *conn) prepare(req *request) (err error) {
	if req.command, err = c.server.commands.resolve(req.args); err != nil {
		return err
	}
	run := &c.run
	if len(run.requests) == 0 {
		run.ids = run.ids[:0]
	}
	run.matched = run.matched[:0]
	for name := range req.command.keys.of(req.args) {
		var key schema.Key
		key, run.ids = c.server.schema.Match(name, run.ids)
		if key.Mapping == nil {
			return unmappedError(name, c.server.schema)
		}
		run.matched = append(run.matched, key)
	}
	req.keys = run.matched
	return nil
}

// peek reports whether the local tier has all of keys, and leaves their rows in run.peeked.
func (c *conn) peek(keys []schema.Key) bool {
	c.run.peeked = c.run.peeked[:0]
	for _, key := range keys {
		row, ok := c.server.store.Peek(key)
		if !ok {
			return false
		}
		c.run.peeked = append(c.run.peeked, backend.Result{Row: row})
	}
	return true
}

// answer runs a request outside a transaction, straight into the output.
func (c *conn) answer(req *request, rows []backend.Result) {
	c.current.request, c.current.rows = *req, rows
	start := len(c.out.Buf)
	if err := c.current.invoke(); err != nil {
		c.out.Buf = c.out.Buf[:start]
		writeError(&c.out, err)
	}
	c.replied()
}

// finishRun runs and answers the waiting requests.
func (c *conn) finishRun() {
	run := &c.run
	if len(run.requests) == 0 {
		return
	}
	if run.route == reading {
		c.finishReads()
	} else {
		c.finishWrites()
	}
	clear(run.requests)
	run.requests, run.keys = run.requests[:0], run.keys[:0]
}

func (c *conn) finishReads() {
	rows := c.server.store.Read(c.run.keys)
	for i := range c.run.requests {
		req := &c.run.requests[i]
		c.answer(req, rows[:len(req.keys)])
		rows = rows[len(req.keys):]
	}
}

// finishWrites holds each reply back until its write is committed.
func (c *conn) finishWrites() {
	requests := c.run.requests
	writes := make([]*backend.Write, len(requests))
	replies := make([]resp.Writer, len(requests))
	for i, req := range requests {
		reply := &replies[i]
		reply.RESP3 = c.out.RESP3
		writes[i] = &backend.Write{Keys: req.keys, Apply: func(tx *backend.Tx) error {
			reply.Buf = reply.Buf[:0] // an earlier attempt may have been undone
			return (&call{request: req, Writer: reply, conn: c, tx: tx}).invoke()
		}}
	}
	c.server.store.Write(writes)
	for i, w := range writes {
		if w.Err != nil {
			writeError(&c.out, w.Err)
		} else {
			c.out.Buf = append(c.out.Buf, replies[i].Buf...)
		}
		c.replied()
	}
}
