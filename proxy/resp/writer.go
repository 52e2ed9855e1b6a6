package resp

import (
	"bytes"
	"math"
	"strconv"
	"strings"

	"github.com/tidwall/redcon"
)

const (
	maxError = 4 << 10                 // bounds an error's text, which may quote what a client sent
	framing  = maxHeader + len("\r\n") // around a bulk string
)

// A Writer appends replies to Buf in the protocol that the client chose.
type Writer struct {
	Buf   []byte
	RESP3 bool

	tab     *Tab
	free    int // the size up to which Buf is not charged
	charged int
	refused bool
}

// Charge makes Buf ask tab before it grows past free bytes. The owner must check
// Err after each reply, and end with Release or an Outbox's Take.
func (w *Writer) Charge(tab *Tab, free int) { w.tab, w.free = tab, free }

// Err is ErrBudget if something was left out for lack of room, until Truncate.
func (w *Writer) Err() error {
	if w.refused {
		return ErrBudget
	}
	return nil
}

// Truncate keeps the first n bytes, and gives back the room that the rest took.
func (w *Writer) Truncate(n int) {
	w.Buf = w.Buf[:n]
	w.refused = false
	if w.charged > 0 && n <= w.free {
		w.tab.budget.dropped.Add(int64(w.charged))
		w.Buf = bytes.Clone(w.Buf)
		w.Release()
	}
}

// Release ends the charge for a Buf that is no longer needed.
func (w *Writer) Release() {
	if w.charged > 0 {
		w.tab.shrink(w.charged)
		w.charged = 0
	}
}

// room reports whether n more bytes fit.
func (w *Writer) room(n int) bool { return n <= cap(w.Buf)-len(w.Buf) || w.grow(n) }

// grow adds half to Buf, where append would add a quarter and so leave four
// times the reply in garbage.
func (w *Writer) grow(n int) bool {
	need := len(w.Buf) + n
	if w.tab == nil || need <= w.free {
		return true
	}
	size := max(need, min(cap(w.Buf)/2*3, int(w.tab.budget.limit)))
	w.refused = w.refused || !w.tab.grow(size-w.charged)
	if !w.refused {
		w.Buf = append(make([]byte, 0, size), w.Buf...)
		w.charged = size
	}
	return !w.refused
}

// OK writes the status OK.
func (w *Writer) OK() { w.Buf = redcon.AppendOK(w.Buf) }

// Status writes a simple string.
func (w *Writer) Status(s string) { w.Buf = redcon.AppendString(w.Buf, s) }

// Error writes an error, on one line and cut if it is long. It begins with its code.
func (w *Writer) Error(s string) {
	if len(s) > maxError {
		s = s[:maxError] + "..."
	}
	// Some clients decode errors as UTF-8 and fail on anything else.
	w.Buf = redcon.AppendError(w.Buf, strings.ToValidUTF8(s, "?"))
}

// Int writes an integer.
func (w *Writer) Int(n int64) { w.Buf = redcon.AppendInt(w.Buf, n) }

// Bytes writes a bulk string.
func (w *Writer) Bytes(b []byte) {
	if w.room(len(b) + framing) {
		w.Buf = redcon.AppendBulk(w.Buf, b)
	}
}

// Strings writes a bulk string for each of texts.
func (w *Writer) Strings(texts ...string) {
	for _, s := range texts {
		if w.room(len(s) + framing) {
			w.Buf = redcon.AppendBulkString(w.Buf, s)
		}
	}
}

// Null writes nil in the place of a string.
func (w *Writer) Null() {
	if w.RESP3 {
		w.Buf = append(w.Buf, "_\r\n"...)
	} else {
		w.Buf = redcon.AppendNull(w.Buf)
	}
}

// Double writes a number that is not NaN, which in RESP2 is a string.
func (w *Writer) Double(f float64) {
	text := AppendDouble(make([]byte, 0, 32), f)
	if !w.RESP3 {
		w.Bytes(text)
	} else if w.room(len(text) + framing) {
		w.Buf = append(append(append(w.Buf, ','), text...), "\r\n"...)
	}
}

// AppendDouble spells f as Redis 7.0 does, with 17 digits.
func AppendDouble(dst []byte, f float64) []byte {
	switch {
	case math.IsInf(f, 1):
		return append(dst, "inf"...)
	case math.IsInf(f, -1):
		return append(dst, "-inf"...)
	}
	return strconv.AppendFloat(dst, f, 'g', 17, 64)
}

// Verbatim writes text that is meant to be shown as it is.
func (w *Writer) Verbatim(text string) {
	start := len(w.Buf)
	if w.RESP3 {
		text = "txt:" + text
	}
	w.Strings(text)
	w.retype(start, '=')
}

// Array begins an array of n replies.
func (w *Writer) Array(n int) { w.Buf = redcon.AppendArray(w.Buf, n) }

// Set begins a set of n replies.
func (w *Writer) Set(n int) {
	start := len(w.Buf)
	w.Array(n)
	w.retype(start, '~')
}

// Map begins a map of n pairs.
func (w *Writer) Map(n int) {
	start := len(w.Buf)
	if !w.RESP3 {
		n *= 2
	}
	w.Array(n)
	w.retype(start, '%')
}

// retype gives the reply at start its RESP3 type, which redcon does not know.
func (w *Writer) retype(start int, kind byte) {
	if w.RESP3 && !w.refused {
		w.Buf[start] = kind
	}
}
