package proxy

import (
	"bytes"
	"errors"
	"slices"
	"strings"

	"github.com/throughline/throughline/backend"
	"github.com/throughline/throughline/proxy/passthrough"
	"github.com/throughline/throughline/proxy/resp"
)

const (
	errNestedMulti  replyError = "ERR MULTI calls can not be nested"
	errNoExec       replyError = "ERR EXEC without MULTI"
	errNoDiscard    replyError = "ERR DISCARD without MULTI"
	errWatchInMulti replyError = "ERR WATCH inside MULTI is not allowed"
	errNotInMulti   replyError = "ERR Command not allowed inside a transaction"
	errExecAbort    replyError = "EXECABORT Transaction discarded because of previous errors."

	errWritesBoth replyError = "ERR a transaction cannot write both mapped and unmapped keys, since SQL and Redis cannot commit as one"
	errWatchOther replyError = "ERR a WATCH of mapped keys cannot guard writes to unmapped ones, nor the reverse, since SQL and Redis cannot commit as one"

	// Estimates of the memory that a queued command takes beyond its bytes.
	requestCost = 256
	argCost     = 24
	keyCost     = 64
)

// A multi is a connection's transaction, from MULTI to EXEC.
type multi struct {
	open   bool
	failed bool // a command was refused
	queue  []request
	bytes  int
	cost   int
	db     int64 // that the queue's last command leaves selected

	writesRows, writesPlain bool
}

// A watchlist is what a connection has watched.
type watchlist struct {
	rows   []*backend.Watch
	plain  *passthrough.Watch // of unmapped keys
	count  int
	bytes  int
	failed bool // a WATCH did not take, so EXEC must not run unguarded
}

// database is the logical database in which the next command will run.
func (c *conn) database() int64 {
	if c.multi.open {
		return c.multi.db
	}
	return c.client.db
}

func beginMulti(c *call) error {
	if c.conn.multi.open {
		return errNestedMulti
	}
	c.conn.multi = multi{open: true, db: c.conn.client.db}
	return c.done(nil)
}

func cloneArgs(args [][]byte) [][]byte {
	buf, clones := bytes.Join(args, nil), make([][]byte, len(args))
	for i, arg := range args {
		clones[i], buf = buf[:len(arg):len(arg)], buf[len(arg):]
	}
	return clones
}

func argBytes(args [][]byte) (size int) {
	for _, arg := range args {
		size += len(arg)
	}
	return size
}

// enqueue queues req, unless it has been refused with err or is refused now.
// Any refusal dooms the transaction.
func (c *conn) enqueue(req request, err error) error {
	m := &c.multi
	if err == nil {
		err = c.admitToMulti(&req)
	}
	if err != nil {
		*m = multi{open: true, failed: true, db: m.db}
		c.guard.queued.Release()
		return err
	}
	if !m.failed {
		req.keys = slices.Clone(req.keys)
		for i := range req.keys {
			req.keys[i].ID = bytes.Clone(req.keys[i].ID)
		}
		m.queue = append(m.queue, req)
	}
	return nil
}

func (c *conn) admitToMulti(req *request) error {
	m, limits := &c.multi, &c.server.limits
	if req.command != nil && req.command.flags&noMulti != 0 {
		return errNotInMulti
	} else if m.failed {
		return nil
	}
	if m.bytes += argBytes(req.args); req.route == mixing {
		m.bytes += argBytes(req.plain[1:])
	}
	m.cost += requestCost + argCost*(len(req.args)+len(req.mapped)) + keyCost*len(req.keys)
	m.writesRows = m.writesRows || req.route == writing
	m.writesPlain = m.writesPlain || req.writes && req.plain != nil
	if db, ok := req.selects(); ok {
		m.db = db
	}
	switch {
	case m.writesRows && m.writesPlain:
		return errWritesBoth
	case m.writesRows && c.watched.plain != nil, m.writesPlain && c.watched.rows != nil:
		return errWatchOther
	case len(m.queue) >= limits.MultiCommands:
		return errorf("a transaction may have %d commands; see limits.multi_commands", limits.MultiCommands)
	case m.bytes > limits.MultiBytes:
		return errorf("a transaction may have %d bytes; see limits.multi_bytes", limits.MultiBytes)
	}
	return c.guard.queued.Hold((m.bytes + m.cost) / flushSize * flushSize)
}

// selects returns the logical database that a valid SELECT chooses.
func (r *request) selects() (db int64, ok bool) {
	if r.name() != "select" {
		return 0, false
	}
	db, ok = resp.ParseInt(r.args[1])
	return db, ok && 0 <= db && db < databases
}

func (c *conn) endMulti() {
	c.multi = multi{}
	c.guard.queued.Release()
	c.unwatch()
	if c.tracker != nil {
		c.tracker.caching = false
	}
}

func discard(c *call) error {
	if !c.conn.multi.open {
		return errNoDiscard
	}
	c.conn.endMulti()
	return c.done(nil)
}

func execMulti(c *call) error {
	m := &c.conn.multi
	if !m.open {
		return errNoExec
	}
	defer c.conn.endMulti()
	if m.failed {
		return errExecAbort
	}
	replies, err := c.conn.transact(m.queue, &c.conn.watched)
	switch {
	case errors.Is(err, errWatchedChanged) && c.RESP3:
		c.Null()
	case errors.Is(err, errWatchedChanged):
		c.Array(-1)
	case err != nil:
		return abortError(err)
	default:
		c.Buf = append(c.Buf, arrayOf(replies...)...)
	}
	return nil
}

// abortError is EXEC's reply to a failure. Codes other than ERR say more than EXECABORT.
func abortError(err error) error {
	if cause, ok := strings.CutPrefix(errorText(err), "ERR "); ok {
		return replyError("EXECABORT Transaction discarded because of: " + cause)
	}
	return err
}

func watch(c *call) error {
	w, limits := &c.conn.watched, &c.conn.server.limits
	if c.conn.multi.open {
		return errWatchInMulti
	}
	var err error
	w.count, w.bytes = w.count+max(len(c.keys), len(c.mapped)), w.bytes+argBytes(c.args)
	if w.count > limits.MultiCommands || w.bytes > limits.MultiBytes {
		err = errorf("too many keys are watched; see limits.multi_commands and limits.multi_bytes")
	}
	if err == nil && len(c.keys) > 0 {
		for _, row := range c.conn.store.Watch(c.keys) {
			if w.rows = append(w.rows, row); row.Err != nil {
				err = row.Err
			}
		}
	}
	if err == nil && c.plain != nil {
		err = c.conn.watchPlain(c.plain)
	}
	w.failed = w.failed || err != nil
	return c.done(err)
}

func (c *conn) watchPlain(args [][]byte) error {
	w := &c.watched
	if w.plain == nil {
		w.plain = c.server.redis.NewWatch()
	}
	reply, err := w.plain.Add(c.target(), args)
	if err != nil {
		return relayError(err, false)
	} else if reply.IsError() {
		return replyError(reply.Text())
	}
	return nil
}

func unwatch(c *call) error {
	c.conn.unwatch()
	return c.done(nil)
}

func (c *conn) unwatch() {
	w := &c.watched
	for _, row := range w.rows {
		row.Stop()
	}
	if w.plain != nil {
		w.plain.End(true)
	}
	*w = watchlist{}
}
