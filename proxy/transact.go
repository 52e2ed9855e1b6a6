package proxy

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/throughline/throughline/backend"
	"github.com/throughline/throughline/proxy/passthrough"
	"github.com/throughline/throughline/proxy/resp"
	"github.com/throughline/throughline/schema"
)

var errWatchedChanged = errors.New("a watched key has changed")

// transact runs a queue that writes to SQL or to Redis, or to neither.
//
// Each side is atomic. They share no keys, so neither can see the other, and
// the side that writes goes last: a failure before it has changed nothing.
// Commands that are the proxy's alone, such as PING, run once all went well.
func (c *conn) transact(queue []request, w *watchlist) ([]passthrough.Reply, error) {
	if w.failed || w.plain != nil && w.plain.Lost() {
		return nil, errWatchedChanged
	}
	rows, plain := make([]passthrough.Reply, len(queue)), make([]passthrough.Reply, len(queue))
	sides := []func() error{
		func() error { return c.transactRows(queue, w.rows, rows) },
		func() error { return c.transactPlain(queue, w, plain) },
	}
	kind := reading
	if slices.ContainsFunc(queue, func(req request) bool { return req.route == writing }) {
		kind = writing
		slices.Reverse(sides)
	} else if !slices.ContainsFunc(queue, func(req request) bool { return req.onRows() }) {
		kind = relaying
	}
	if len(queue) > 0 {
		defer c.timed(kind, backend.Now(), queue)
	}
	for _, side := range sides {
		if err := side(); err != nil {
			return nil, err
		}
	}
	size := 0
	for i, req := range queue {
		switch {
		case req.plain != nil:
			rows[i] = req.merge(rows[i], plain[i])
		case plain[i].IsError(): // a SELECT of a database that Redis lacks
			rows[i] = plain[i]
		case !req.onRows():
			out := resp.Writer{RESP3: c.out.RESP3}
			if err := c.checkReplies(size); err != nil && req.name() != "select" {
				c.server.writeError(&out, err)
			} else {
				(&call{request: req, Writer: &out, conn: c}).respond()
			}
			rows[i], size = out.Buf, size+len(out.Buf)
		}
	}
	return rows, nil
}

func (c *conn) checkReplies(size int) error {
	if limit := c.server.limits.Output; size > limit {
		return fmt.Errorf("the transaction's replies would be over %d bytes; see limits.output", limit)
	}
	return nil
}

func (c *conn) transactRows(queue []request, watches []*backend.Watch, replies []passthrough.Reply) error {
	requests := slices.DeleteFunc(slices.Clone(queue), func(req request) bool { return !req.onRows() })
	var keys []schema.Key
	for _, req := range requests {
		keys = append(keys, req.keys...)
	}
	if len(watches) == 0 && !slices.ContainsFunc(requests, isWrite) {
		if len(keys) == 0 {
			return nil
		}
		rows := c.read(requests, keys)
		for _, row := range rows {
			if row.Err != nil {
				return row.Err
			}
		}
		return c.runOnRows(queue, nil, rows, replies)
	}
	for _, w := range watches {
		keys = append(keys, w.Key)
	}
	var unchanged bool
	write := &backend.Write{Keys: keys, Apply: func(tx *backend.Tx) (err error) {
		if unchanged, err = tx.Unchanged(watches); err != nil || !unchanged {
			return err // a change is no error, which would undo the eviction of an old copy
		}
		return c.runOnRows(queue, tx, nil, replies)
	}}
	settle := c.tracker.expectWrites(requests)
	c.store.Write([]*backend.Write{write})
	settle(write.Err == nil && unchanged && !slices.ContainsFunc(replies, passthrough.Reply.IsError))
	c.tracker.cannotTrack(requests)
	if write.Err == nil && !unchanged {
		return errWatchedChanged
	}
	for i := range requests {
		if write.Err == nil && requests[i].writes {
			c.countWritten(&requests[i])
		}
	}
	return write.Err
}

// runOnRows runs the queue's commands on rows, in tx or else on the given rows.
// As in Redis, a command's own error is its reply and the rest go on; a refusal
// by the mapping or the database ends the transaction.
func (c *conn) runOnRows(queue []request, tx *backend.Tx, rows []backend.Result, replies []passthrough.Reply) error {
	size := 0
	for i, req := range queue {
		if !req.onRows() {
			continue
		}
		out := resp.Writer{RESP3: c.out.RESP3}
		step := call{request: req, Writer: &out, conn: c, tx: tx}
		if tx == nil {
			step.rows, rows = rows[:len(req.keys)], rows[len(req.keys):]
		}
		err := step.invoke()
		if own, ok := errors.AsType[replyError](err); ok && own != errInternal {
			out.Buf, err = nil, nil
			c.server.writeError(&out, own)
		}
		if replies[i], size = out.Buf, size+len(out.Buf); err == nil {
			err = c.checkReplies(size)
		}
		if err == nil && tx != nil {
			err = tx.Flush()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *conn) transactPlain(queue []request, w *watchlist, replies []passthrough.Reply) error {
	requests := slices.DeleteFunc(slices.Clone(queue), func(req request) bool { return req.plain == nil })
	if len(requests) == 0 && w.plain == nil {
		return nil
	}
	var b passthrough.Batch
	if !c.multi.open { // one mixed read, which a cluster may divide among its masters
		b.Add(queue[0].plain)
		c.relay(&b, requests)
		var err error
		if replies[0], err = b.Reply(0); err != nil {
			return relayError(err, false)
		}
		return nil
	}
	b.AddWords("MULTI")
	places, selected := map[int]int{}, false // from a place in EXEC's reply to one in the queue
	for i, req := range queue {
		if _, selects := req.selects(); selects {
			places[b.Len()-1] = i
			b.Add(req.args)
			selected = true
		} else if req.plain != nil {
			places[b.Len()-1] = i
			b.AddFor(req.name(), req.plain)
		}
	}
	if selected { // the link must stay as it was
		b.AddWords("SELECT", strconv.FormatInt(c.client.db, 10))
	}
	if w.plain == nil {
		b.AddWords("EXEC")
		c.relay(&b, requests)
	} else {
		w.plain.Exec(c.target(), &b)
		c.tracker.cannotTrack(requests)
	}

	reply, err := b.Reply(b.Len() - 1)
	switch {
	case errors.Is(err, passthrough.ErrWatchLost):
		return errWatchedChanged
	case err != nil:
		return relayError(err, slices.ContainsFunc(requests, isWrite))
	case reply.IsError():
		return plainAbort(&b, reply)
	case w.plain != nil: // EXEC has ended its watches
		w.plain.End(false)
		w.plain = nil
	}
	if reply.IsNull() {
		return errWatchedChanged
	}
	for place, element := range reply.Elements() {
		if i, ok := places[place]; ok {
			replies[i] = element
		}
	}
	return nil
}

// plainAbort names the first command that Redis would not queue, since the
// client was told QUEUED.
func plainAbort(b *passthrough.Batch, exec passthrough.Reply) error {
	for i := range b.Len() - 1 {
		if reply, _ := b.Reply(i); bytes.HasPrefix(reply, []byte("-TRYAGAIN ")) {
			return replyError(reply.Text())
		} else if reply.IsError() {
			return errorf("%s", reply.Text())
		}
	}
	return replyError(exec.Text())
}

func isWrite(req request) bool { return req.writes }
