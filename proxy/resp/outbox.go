package resp

import (
	"bytes"
	"crypto/tls"
	"net"
	"slices"
	"sync"
	"time"
)

// chunkSize is the progress that a client must make within the timeout.
const chunkSize = 64 << 10

// An Outbox sends bytes to a client without waiting for it to read them.
//
// Many clients write a whole pipeline before they read a reply. A server that
// blocked on writing would stop reading, and both would wait for ever. So what
// the socket does not take at once is queued, for a goroutine that lives only
// while there is a queue. Any goroutine may call the methods.
type Outbox struct {
	conn     net.Conn
	timeout  time.Duration
	tryWrite func([]byte) int // writes what fits at once; called under mu

	mu      sync.Mutex
	changed sync.Cond
	share   *Share
	queue   [][]byte
	unsent  int // bytes queued or being written; drain runs while there are any
	err     error
}

// NewOutbox returns an Outbox that is conn's only writer. It closes conn when
// a write fails, or makes no progress for timeout.
func NewOutbox(conn net.Conn, timeout time.Duration) *Outbox {
	o := &Outbox{conn: conn, timeout: timeout, tryWrite: nonblockingWriter(conn)}
	o.changed.L = &o.mu
	return o
}

// Charge counts the queue against share. Whoever revokes it must Cut the connection.
func (o *Outbox) Charge(share *Share) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.share = share
}

// Cut closes conn at once. Closing TLS properly would wait for the client.
func Cut(conn net.Conn) {
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	_ = conn.Close()
}

// Send sends b in one piece, after everything sent before. It neither blocks
// nor keeps b; the caller bounds the queue with Wait, which also reports failure.
func (o *Outbox) Send(b []byte) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.err != nil || len(b) == 0 {
		return
	}
	if o.unsent == 0 {
		if o.tryWrite != nil {
			b = b[o.tryWrite(b):]
		}
		if len(b) == 0 {
			return
		}
	}
	if o.err = o.share.Hold(o.unsent + len(b)); o.err != nil {
		return
	}
	if o.unsent == 0 {
		go o.drain()
	}
	o.unsent += len(b)
	if last := len(o.queue) - 1; last >= 0 && len(o.queue[last])+len(b) <= chunkSize {
		o.queue[last] = append(o.queue[last], b...)
		return
	}
	for chunk := range slices.Chunk(b, chunkSize) {
		o.queue = append(o.queue, bytes.Clone(chunk))
	}
}

// Wait blocks until at most size bytes are unsent, or sending has failed. While
// the budget is scarce it waits for more, so that a client that reads is slowed
// down instead of being cut off.
func (o *Outbox) Wait(size int) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	for o.unsent > size || o.unsent > chunkSize && o.share.scarce() {
		o.changed.Wait()
	}
	return o.err
}

// Unsent returns how many bytes wait for the client.
func (o *Outbox) Unsent() int {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.unsent
}

func (o *Outbox) drain() {
	o.mu.Lock()
	defer o.mu.Unlock()
	for o.unsent > 0 {
		chunk := o.queue[0]
		o.queue[0], o.queue = nil, o.queue[1:]
		o.mu.Unlock()
		err := o.write(chunk)
		o.mu.Lock()
		o.unsent -= len(chunk)
		if err != nil {
			o.err, o.unsent = err, 0
			Cut(o.conn) // wakes the connection's reader
		}
		_ = o.share.Hold(o.unsent) // if it is revoked, the next write fails
		o.changed.Broadcast()
	}
	o.queue = nil
}

func (o *Outbox) write(chunk []byte) error {
	if err := o.conn.SetWriteDeadline(time.Now().Add(o.timeout)); err != nil {
		return err
	}
	if _, err := o.conn.Write(chunk); err != nil {
		return err
	}
	return o.conn.SetWriteDeadline(time.Time{})
}
