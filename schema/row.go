package schema

import "encoding/binary"

// A Value is one column's content in its canonical text, or NULL.
// The text of a Bytes column is the raw bytes.
type Value struct {
	Text  string
	Valid bool // false is NULL
}

// Null is the SQL NULL.
var Null Value

// ValueOf returns the value with this text.
func ValueOf(text string) Value { return Value{Text: text, Valid: true} }

// A Row is an immutable list of values: a table's row, by Column.Pos, or the
// key of an index, in the index's order. The empty Row means "no such row".
//
// It is kept encoded so that every tier holds the same bytes and a cached read
// allocates nothing. Each value is a uvarint, 0 for NULL or else the length
// plus one, followed by the text.
type Row string

// NewRow encodes values.
func NewRow(values ...Value) Row {
	size := 0
	for _, v := range values {
		size += len(v.Text) + 2
	}
	buf := make([]byte, 0, size)
	for _, v := range values {
		if v.Valid {
			buf = appendText(buf, v.Text)
		} else {
			buf = append(buf, 0)
		}
	}
	return Row(buf)
}

// AppendValue appends a value that is not NULL to the bytes of a Row.
func AppendValue(row []byte, text string) []byte { return appendText(row, text) }

func appendText[T string | []byte](dst []byte, text T) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(text))+1), text...)
}

// Exists reports whether there is a row.
func (r Row) Exists() bool { return r != "" }

// At returns the value at pos. Every value of an absent row is NULL.
func (r Row) At(pos int) Value {
	v, r := r.next()
	for range pos {
		v, r = r.next()
	}
	return v
}

// AppendValues appends all values to dst, for callers that want many of them.
func (r Row) AppendValues(dst []Value) []Value {
	for r != "" {
		var v Value
		v, r = r.next()
		dst = append(dst, v)
	}
	return dst
}

// next splits off the first value. Damaged bytes end the row.
func (r Row) next() (Value, Row) {
	size, n := binary.Uvarint([]byte(r[:min(len(r), binary.MaxVarintLen64)]))
	switch {
	case n <= 0 || size > uint64(len(r)-n)+1:
		return Null, ""
	case size == 0:
		return Null, r[n:]
	}
	end := n + int(size) - 1
	return ValueOf(string(r[n:end])), r[end:]
}
