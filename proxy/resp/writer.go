package resp

import (
	"strings"

	"github.com/tidwall/redcon"
)

// maxError bounds an error's text, which may quote what a client sent.
const maxError = 4 << 10

// A Writer appends replies to Buf in the protocol that the client chose.
type Writer struct {
	Buf   []byte
	RESP3 bool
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
func (w *Writer) Bytes(b []byte) { w.Buf = redcon.AppendBulk(w.Buf, b) }

// Strings writes a bulk string for each of texts.
func (w *Writer) Strings(texts ...string) {
	for _, s := range texts {
		w.Buf = redcon.AppendBulkString(w.Buf, s)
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
	if w.RESP3 {
		w.Buf[start] = kind
	}
}
