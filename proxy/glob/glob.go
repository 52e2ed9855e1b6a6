// Package glob owns Redis's patterns, as in KEYS and SCAN MATCH.
package glob

import "slices"

// Match reports whether text matches a pattern of Redis's kind: *, ?,
// [a-z], [^abc] and \ to quote. Only the last * is ever retried, so the time is
// at most the product of the two lengths.
func Match(pattern, text []byte) bool {
	var afterStar, retry []byte
	starred := false
	for len(pattern) > 0 || len(text) > 0 {
		if len(pattern) > 0 && pattern[0] == '*' {
			pattern = pattern[1:]
			starred = true
			afterStar = pattern
			retry = text
			continue
		}
		if len(pattern) > 0 && len(text) > 0 {
			if rest, ok := matchByte(pattern, text[0]); ok {
				pattern = rest
				text = text[1:]
				continue
			}
		}
		if !starred || len(retry) == 0 {
			return false
		}
		retry = retry[1:]
		pattern, text = afterStar, retry
	}
	return true
}

// matchByte holds b against the pattern's first element, and returns the others.
func matchByte(pattern []byte, b byte) (rest []byte, ok bool) {
	switch {
	case pattern[0] == '?':
		return pattern[1:], true
	case pattern[0] == '[':
		return matchClass(pattern[1:], b)
	case pattern[0] == '\\' && len(pattern) > 1:
		return pattern[2:], pattern[1] == b
	}
	return pattern[1:], pattern[0] == b
}

// matchClass begins after a [. As in Redis, the end of the pattern closes it too.
func matchClass(p []byte, b byte) (rest []byte, ok bool) {
	negated := len(p) > 0 && p[0] == '^'
	if negated {
		p = p[1:]
	}
	for len(p) > 0 && p[0] != ']' {
		low, high, size := p[0], p[0], 1
		if p[0] == '\\' && len(p) > 1 {
			low, high, size = p[1], p[1], 2
		} else if len(p) > 2 && p[1] == '-' {
			low, high, size = min(p[0], p[2]), max(p[0], p[2]), 3
		}
		ok = ok || low <= b && b <= high
		p = p[size:]
	}
	return p[min(1, len(p)):], ok != negated
}

// MatchAny reports whether text matches one of the patterns.
func MatchAny(patterns []string, text []byte) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool { return Match([]byte(pattern), text) })
}
