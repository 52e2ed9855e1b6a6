package resp

import (
	"bytes"
	"encoding/hex"
	"strings"
)

const errQuotes = protocolError("unbalanced quotes in request")

// inline is multibulk for a command typed as one line. It splits the line in
// place: redcon would allocate the rest of the line for each word.
func (r *Reader) inline(in []byte) (int, error) {
	in = in[:min(len(in), r.limits.Inline)]
	end := bytes.IndexByte(in[r.scanned:], '\n')
	if end < 0 {
		if len(in) == r.limits.Inline {
			return 0, protocolError("too big inline request; see limits.inline_length")
		}
		r.scanned = len(in)
		return 0, nil
	}
	end += r.scanned
	for line, words := in[:end], 0; len(line) > 0; {
		if isSpace(line[0]) {
			line = line[1:]
			continue
		}
		word, rest, err := cutWord(line)
		if err != nil {
			return 0, err
		}
		words++
		if words > r.limits.Arguments {
			return 0, protocolError("too many words in inline request; see limits.arguments")
		}
		r.args = append(r.args, word)
		line = rest
	}
	return end + 1, nil
}

func isSpace(b byte) bool { return b == ' ' || '\t' <= b && b <= '\r' }

// cutWord splits off the first word of line, unquoting it by redis-cli's rules.
func cutWord(line []byte) (word, rest []byte, err error) {
	word = line[:0]
	var quote byte
	for len(line) > 0 {
		b, size := line[0], 1
		switch {
		case quote == 0 && isSpace(b):
			return word, line, nil
		case quote == 0 && (b == '"' || b == '\''):
			quote = b
			line = line[1:]
			continue
		case quote != 0 && b == quote:
			if len(line) > 1 && !isSpace(line[1]) {
				return nil, nil, errQuotes
			}
			return word, line[1:], nil
		case b == '\\' && len(line) > 1 && (quote == '"' || quote == '\'' && line[1] == quote):
			b, size = unescape(line)
		}
		word = append(word, b)
		line = line[size:]
	}
	if quote != 0 {
		return nil, nil, errQuotes
	}
	return word, nil, nil
}

// unescape reads the backslash sequence that begins in.
func unescape(in []byte) (b byte, size int) {
	if len(in) >= 4 && in[1] == 'x' {
		var decoded [1]byte
		if _, err := hex.Decode(decoded[:], in[2:4]); err == nil {
			return decoded[0], 4
		}
	}
	if i := strings.IndexByte("nrtba", in[1]); i >= 0 {
		return "\n\r\t\b\a"[i], 2
	}
	return in[1], 2
}
