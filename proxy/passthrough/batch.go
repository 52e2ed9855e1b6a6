package passthrough

import (
	"time"

	"github.com/tidwall/redcon"
)

const (
	keptBytes  = 64 << 10 // of a buffer, between uses
	smallReply = 512      // is kept even past the limit, so that writes get their answers
)

// A Batch is commands that go to Redis together, with none between them, and
// then their replies. The zero Batch is empty, and Reset lets one be reused.
type Batch struct {
	commands []byte
	count    int

	replies []Reply // nil for one that was too big
	arena   []byte  // where the latest replies lie
	size    int
	err     error // of the commands without a reply

	wait      time.Duration // how long Redis may take, or forever
	untilPong bool
	onDone    func()
	done      chan struct{}
}

const forever time.Duration = -1

// Add appends a command.
func (b *Batch) Add(args [][]byte) {
	b.commands = redcon.AppendArray(b.commands, len(args))
	for _, arg := range args {
		b.commands = redcon.AppendBulk(b.commands, arg)
	}
	b.count++
}

// AddWords is Add for text.
func (b *Batch) AddWords(words ...string) { b.Add(Args(words...)) }

// Args turns words into a command.
func Args(words ...string) [][]byte {
	args := make([][]byte, len(words))
	for i, word := range words {
		args[i] = []byte(word)
	}
	return args
}

// Len is the number of commands.
func (b *Batch) Len() int { return b.count }

// Size is the number of bytes in the replies.
func (b *Batch) Size() int { return b.size }

// Fail makes err the outcome of a batch that cannot be sent.
func (b *Batch) Fail(err error) { b.err = err }

// Reply returns the i'th command's reply, which lasts until Reset, or else
// ErrNotSent, ErrNoReply or ErrTooBig.
func (b *Batch) Reply(i int) (Reply, error) {
	switch {
	case i >= len(b.replies):
		return nil, b.err
	case b.replies[i] == nil:
		return nil, ErrTooBig
	}
	return b.replies[i], nil
}

// Reset empties the batch.
func (b *Batch) Reset() {
	clear(b.replies)
	*b = Batch{commands: reusable(b.commands), arena: reusable(b.arena), replies: b.replies[:0], done: b.done}
}

func reusable(buf []byte) []byte {
	if cap(buf) > keptBytes {
		return nil
	}
	return buf[:0]
}

// receive reads one reply, and reports whether it was the last.
func (b *Batch) receive(in *frameReader, limit int) (last bool, err error) {
	if len(b.arena) > keptBytes {
		b.arena = nil // growing it would copy the earlier replies
	}
	var reply Reply
	if b.arena, reply, err = in.next(b.arena, max(limit-b.size, smallReply)); err != nil {
		return false, err
	}
	b.replies, b.size = append(b.replies, reply), b.size+len(reply)
	if b.untilPong {
		return string(reply) == pong, nil
	}
	return len(b.replies) == b.count, nil
}

func (b *Batch) finish(err error) {
	b.err = err
	if b.onDone != nil {
		b.onDone()
	}
	b.done <- struct{}{}
}
