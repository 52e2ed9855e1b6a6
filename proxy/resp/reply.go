package resp

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"math"
	"slices"
)

var errFrame = errors.New("it sent something that is not RESP")

// A Reply is one whole frame of RESP2 or RESP3, such as Redis sends. An accessor
// gives its zero value for a frame of another type.
type Reply []byte

// Null is nil in RESP3.
var Null = Reply("_\r\n")

// BulkOf encodes a string.
func BulkOf(text string) Reply {
	var w Writer
	w.Strings(text)
	return w.Buf
}

// IntOf encodes an integer.
func IntOf(n int64) Reply {
	var w Writer
	w.Int(n)
	return w.Buf
}

// ArrayOf encodes an array.
func ArrayOf(elements ...Reply) Reply {
	var w Writer
	w.Array(len(elements))
	for _, e := range elements {
		w.Buf = append(w.Buf, e...)
	}
	return w.Buf
}

// PushOf encodes a push of the given kind.
func PushOf(kind string, rest ...Reply) Reply {
	push := ArrayOf(append([]Reply{BulkOf(kind)}, rest...)...)
	push[0] = '>'
	return push
}

// IsError reports whether r is an error.
func (r Reply) IsError() bool { return len(r) > 0 && (r[0] == '-' || r[0] == '!') }

// IsNull reports whether r is nil in either protocol.
func (r Reply) IsNull() bool {
	return string(r) == "_\r\n" || string(r) == "$-1\r\n" || string(r) == "*-1\r\n"
}

// Text returns the content of a string, an error or a number.
func (r Reply) Text() []byte {
	line, rest := r.cutLine()
	switch payload, nested, ok := shape(line); {
	case !ok || nested > 0 || r.IsNull():
		return nil
	case payload > 0:
		return rest[:payload-2]
	}
	return line[1 : len(line)-2]
}

// Int returns the value of an integer.
func (r Reply) Int() int64 {
	n, _ := ParseInt(r.Text())
	return n
}

// Elements returns the members of an aggregate; of a map, keys and values in turn.
func (r Reply) Elements() []Reply {
	line, rest := r.cutLine()
	_, nested, _ := shape(line)
	elements := make([]Reply, nested)
	for i := range elements {
		after := rest
		for missing := 1; missing > 0; missing-- {
			line, after = after.cutLine()
			payload, inner, _ := shape(line)
			after = after[payload:]
			missing += inner
		}
		elements[i] = rest[:len(rest)-len(after)]
		rest = after
	}
	return elements
}

// Field returns the value that a map holds for name.
func (r Reply) Field(name string) Reply {
	for pair := range slices.Chunk(r.Elements(), 2) {
		if len(pair) == 2 && string(pair[0].Text()) == name {
			return pair[1]
		}
	}
	return nil
}

// Has reports whether a set holds word.
func (r Reply) Has(word string) bool {
	return slices.ContainsFunc(r.Elements(), func(e Reply) bool { return string(e.Text()) == word })
}

func (r Reply) cutLine() (line []byte, rest Reply) {
	end := bytes.IndexByte(r, '\n') + 1
	return r[:end], r[end:]
}

// shape tells from a frame's first line what follows it: bytes, or further frames.
func shape(line []byte) (payload, nested int, ok bool) {
	if len(line) < 3 {
		return 0, 0, false
	}
	switch line[0] {
	case '+', '-', ':', '_', ',', '#', '(':
		return 0, 0, true
	}
	length, ok := ParseInt(line[1 : len(line)-2])
	if !ok || length < 0 || length > math.MaxInt32 {
		return 0, 0, length == -1 && (line[0] == '$' || line[0] == '*')
	}
	switch n := int(length); line[0] {
	case '$', '=', '!':
		return n + 2, 0, true
	case '*', '~', '>':
		return 0, n, true
	case '%':
		return 0, 2 * n, true
	case '|': // attributes, and the frame that they describe
		return 0, 2*n + 1, true
	}
	return 0, 0, false
}

// A ReplyReader finds where replies end, without decoding them.
type ReplyReader struct{ *bufio.Reader }

// NewReplyReader returns a ReplyReader on r.
func NewReplyReader(r io.Reader) *ReplyReader { return &ReplyReader{bufio.NewReaderSize(r, 16<<10)} }

// Next appends one frame to buf. A frame of more than room bytes is skipped,
// and returned as nil.
func (in *ReplyReader) Next(buf []byte, room int) (grown []byte, frame Reply, err error) {
	start := len(buf)
	for missing := 1; missing > 0; missing-- {
		line, err := in.ReadSlice('\n')
		payload, nested, ok := shape(line)
		for { // a script's status or error can be longer than the buffer
			room -= len(line)
			if room >= 0 {
				buf = append(buf, line...)
			}
			if !errors.Is(err, bufio.ErrBufferFull) {
				break
			}
			line, err = in.ReadSlice('\n')
		}
		room -= payload
		switch {
		case err != nil:
		case !ok:
			err = errFrame
		case room < 0:
			_, err = in.Discard(payload)
		case payload > 0:
			buf = slices.Grow(buf, payload)[:len(buf)+payload]
			_, err = io.ReadFull(in, buf[len(buf)-payload:])
		}
		if err != nil {
			return buf[:start], nil, err
		}
		missing += nested
	}
	if room < 0 {
		return buf[:start], nil, nil
	}
	return buf, slices.Clip(buf[start:]), nil
}
