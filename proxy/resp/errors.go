package resp

import "fmt"

// An Error is a whole error reply, code included. Clients match on Redis's
// texts, so those are kept to the letter.
type Error string

func (e Error) Error() string { return string(e) }

// The errors of arguments that any command may have.
const (
	ErrSyntax     Error = "ERR syntax error"
	ErrNotInteger Error = "ERR value is not an integer or out of range"
)

// MaxExcerpt is how much of a client's text an error repeats.
const MaxExcerpt = 128

// Errorf returns an Error with the code ERR.
func Errorf(format string, args ...any) error { return Error("ERR " + fmt.Sprintf(format, args...)) }

// Excerpt returns as much of a client's text as an error may repeat.
func Excerpt(text []byte) []byte { return text[:min(len(text), MaxExcerpt)] }
