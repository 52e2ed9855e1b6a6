package proxy

import (
	"encoding/binary"

	"github.com/throughline/throughline/backend"
)

// This file answers reads from the local tier, without allocating. The replies
// to the most common ones are kept whole, followed by their mapping's number, and
// a repeat skips all but the copy.

// maxQuestion bounds the requests whose replies are kept.
const maxQuestion = 256

// now returns a moment after the arrival of the request at hand.
func (r *run) now() backend.Moment {
	if r.arrived == 0 {
		r.arrived = backend.Now()
	}
	return r.arrived
}

// recall answers a command with the reply that the same one got before. It leaves
// run.question empty unless the reply depends on the command and its row alone.
func (c *conn) recall(args [][]byte) (ok bool) {
	run, user := &c.run, c.user()
	run.question = run.question[:0]
	if len(args) < 2 || len(args) > 3 || len(run.requests) > 0 || c.multi.open || c.tracker != nil || c.subscribed() || user == nil || user.Keys != nil {
		return false
	}
	size := 0
	for _, arg := range args {
		size += len(arg)
	}
	if size >= maxQuestion {
		return false
	}
	for _, arg := range args {
		run.question = append(append(run.question, byte(len(arg))), arg...)
	}
	if c.out.RESP3 {
		run.question = append(run.question, maxQuestion-1) // no argument is that long and last
	}
	if c.out.Buf, ok = c.store.Recall(c.out.Buf, run.question, run.now()); ok {
		end := len(c.out.Buf) - 2
		c.hit(int(binary.LittleEndian.Uint16(c.out.Buf[end:])))
		c.out.Buf = c.out.Buf[:end]
		run.streak.commands++
		c.replied()
	}
	return ok
}

// answerLocally answers a read if the local tier has all its rows.
func (c *conn) answerLocally(req *request) bool {
	run, store := &c.run, c.store
	var stamp backend.Stamp
	keep := len(run.question) > 0 && req.command.flags&repeatable != 0
	if keep {
		stamp, keep = store.Stamp(req.keys[0], run.now())
	}
	run.peeked = run.peeked[:0]
	for _, key := range req.keys {
		row, ok := store.Peek(key, run.now())
		if !ok {
			return false
		}
		run.peeked = append(run.peeked, backend.Result{Row: row})
	}
	start := len(c.out.Buf)
	c.current.request, c.current.rows = *req, run.peeked
	if c.current.respond(); keep && c.out.Buf[start] != '-' {
		store.Remember(run.question, binary.LittleEndian.AppendUint16(c.out.Buf[start:], uint16(req.keys[0].Mapping.Number)), stamp)
	}
	for _, key := range req.keys {
		c.hit(key.Mapping.Number)
	}
	run.streak.commands++
	c.replied()
	return true
}
