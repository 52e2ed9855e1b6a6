package resp

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"strings"

	"github.com/throughline/throughline/schema"
)

const (
	minBuffer  = 4 << 10   // what a quiet connection holds
	keptBuffer = 128 << 10 // what a pipelining connection holds between requests
	keptArgs   = 8 << 10

	strangerArguments = 10
	strangerBulk      = 16 << 10

	maxHeader = len("$-9223372036854775808\r\n")
)

// A protocolError is input after which no further command can be trusted.
type protocolError string

func (e protocolError) Error() string { return "Protocol error: " + string(e) }

// ErrHTTP reports an HTTP request. Any web page can make a browser send one to
// a local port, with commands in its body.
var ErrHTTP = errors.New("received an HTTP request")

// A Reader cuts a stream into commands. Checking a frame's lengths yields its
// arguments, so this is the only parser that the input meets.
type Reader struct {
	// Stranger holds a client that has yet to authenticate to Redis's limits for one.
	Stranger bool

	limits schema.Limits
	share  *Share
	err    error    // why the input was dropped
	buf    []byte   // received bytes
	start  int      // where in buf the next command begins
	args   [][]byte // backs the commands returned since the last Fill

	// Progress in an unfinished command, so that it is not scanned anew.
	scanned int // bytes after start that are checked
	missing int // arguments to come after those
}

// NewReader returns a Reader that has received nothing.
func NewReader(limits schema.Limits) *Reader {
	return &Reader{limits: limits, buf: make([]byte, 0, minBuffer)}
}

// Charge counts the buffer against share. Whoever revokes it must wake Fill.
func (r *Reader) Charge(share *Share) { r.share = share }

// Fill reads once from src, and ends the life of the commands returned so far.
// Call it when Next has no more.
func (r *Reader) Fill(src io.Reader) error {
	r.makeRoom()
	if r.err != nil {
		return nil
	}
	n, err := src.Read(r.buf[len(r.buf):cap(r.buf)])
	r.buf = r.buf[:len(r.buf)+n]
	if n > 0 || !r.afford(cap(r.buf)) {
		return nil
	}
	return err
}

// afford reports whether the buffer may have this size. If not it drops the
// input, and Next tells why.
func (r *Reader) afford(size int) bool {
	r.err = r.share.Hold(max(size-2*minBuffer, 0))
	if r.err != nil {
		r.buf = nil
		r.args = nil
		r.start = 0
	}
	return r.err == nil
}

// makeRoom moves the unfinished command to the front of a buffer whose size
// follows the bytes that have arrived, never a length that was announced.
func (r *Reader) makeRoom() {
	rest := r.buf[r.start:]
	size := cap(r.buf)
	switch {
	case len(rest) == size:
		size = min(2*size, max(r.limits.Request, r.limits.Inline)+keptBuffer)
	case len(r.buf) == size && size < keptBuffer:
		size *= 2 // more is probably waiting, and longer runs are cheaper
	case size > keptBuffer && len(rest) < keptBuffer/2:
		size = keptBuffer
	}
	if !r.afford(size) {
		return
	}
	if size != cap(r.buf) {
		r.buf = append(make([]byte, 0, size), rest...)
		r.args = nil
	} else if r.start > 0 {
		r.buf = append(r.buf[:0], rest...)
	}
	r.start = 0
	r.args = r.args[:0]
	if cap(r.args) > keptArgs {
		r.args = nil
	}
}

// Next returns the next command, which has at least one argument, or nil if no
// whole command is left. An error is final.
func (r *Reader) Next() ([][]byte, error) {
	for r.start < len(r.buf) {
		var size int
		var err error
		first := len(r.args)
		if in := r.buf[r.start:]; in[0] == '*' {
			size, err = r.multibulk(in)
		} else {
			size, err = r.inline(in)
		}
		if size == 0 || err != nil {
			r.args = r.args[:first]
			return nil, err
		}
		r.start += size
		r.scanned = 0
		if args := r.args[first:len(r.args):len(r.args)]; len(args) > 0 {
			if isHTTP(args[0]) {
				return nil, ErrHTTP
			}
			return args, nil
		}
	}
	return nil, r.err
}

func isHTTP(name []byte) bool {
	return len(name) == 4 && name[0]|0x20 == 'p' && bytes.EqualFold(name, []byte("post")) ||
		len(name) >= 5 && name[4] == ':' && bytes.EqualFold(name[:4], []byte("host"))
}

// multibulk appends the arguments of the frame that begins in, and returns its
// size, or 0 if it is unfinished.
func (r *Reader) multibulk(in []byte) (int, error) {
	pos, missing := r.scanned, r.missing
	resumed := pos > 0
	if !resumed {
		count, size, ok := header(in)
		switch {
		case !ok:
			return 0, protocolError("invalid multibulk length")
		case size == 0:
			return 0, nil
		case r.Stranger && count > strangerArguments:
			return 0, protocolError("unauthenticated multibulk length")
		case count > int64(r.limits.Arguments):
			return 0, protocolError(fmt.Sprintf("invalid multibulk length: a command may have %d arguments; see limits.arguments", r.limits.Arguments))
		}
		pos = size
		missing = int(max(count, 0))
	}
	for ; missing > 0; missing-- {
		arg, size, err := r.bulk(in[pos:], r.limits.Request-pos)
		if size == 0 {
			r.scanned, r.missing = pos, missing
			return 0, err
		}
		if !resumed {
			r.args = append(r.args, arg)
		}
		pos += size
	}
	if resumed {
		// The buffer has moved under the early arguments: collect them all now.
		r.scanned = 0
		return r.multibulk(in)
	}
	return pos, nil
}

// bulk reads one argument of at most room bytes. Its size is 0 if unfinished.
func (r *Reader) bulk(in []byte, room int) (arg []byte, size int, err error) {
	if len(in) == 0 {
		return nil, 0, nil
	}
	if in[0] != '$' {
		return nil, 0, protocolError("expected '$', got '" + string(in[:1]) + "'")
	}
	length, from, ok := header(in)
	switch {
	case !ok || length < 0:
		return nil, 0, protocolError("invalid bulk length")
	case from == 0:
		return nil, 0, nil
	case r.Stranger && length > strangerBulk:
		return nil, 0, protocolError("unauthenticated bulk length")
	case length > int64(room-from-2):
		return nil, 0, protocolError(fmt.Sprintf("invalid bulk length: a command may have %d bytes; see limits.request_size", r.limits.Request))
	}
	to := from + int(length)
	switch {
	case len(in) < to+2:
		return nil, 0, nil
	case in[to] != '\r' || in[to+1] != '\n':
		return nil, 0, protocolError("invalid bulk length")
	}
	return in[from:to:to], to + 2, nil
}

// header reads a line such as "$3\r\n". Its size is 0 if it is unfinished.
func header(in []byte) (n int64, size int, ok bool) {
	for i := 1; i < min(len(in), maxHeader); i++ {
		if in[i] == '\n' {
			if in[i-1] != '\r' {
				return 0, 0, false
			}
			n, ok = ParseInt(in[1 : i-1])
			return n, i + 1, ok
		}
	}
	return 0, 0, len(in) < maxHeader
}

// ParseInt reads an integer as strictly as Redis does: 64 bits, with no "+",
// spaces or leading zeros.
func ParseInt[T string | []byte](text T) (int64, bool) {
	negative := len(text) > 0 && text[0] == '-'
	if negative {
		text = text[1:]
	}
	if len(text) == 0 || len(text) > 19 || text[0] == '0' && (negative || len(text) > 1) {
		return 0, false
	}
	var n uint64
	for i := range len(text) {
		digit := text[i] - '0'
		if digit > 9 {
			return 0, false
		}
		n = n*10 + uint64(digit)
	}
	if negative {
		return -int64(n), n <= -math.MinInt64
	}
	return int64(n), n <= math.MaxInt64
}

// Is reports whether arg is the given word, in any letter case.
func Is(arg []byte, word string) bool {
	return len(arg) == len(word) && strings.EqualFold(string(arg), word)
}
