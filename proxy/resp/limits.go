// Package resp owns the bytes of a client connection: it cuts the input into
// commands within stated limits, encodes replies in RESP2 and RESP3, and sends
// them without waiting for a client that is still writing. It knows no commands.
package resp

import "time"

// Limits bounds what one connection can make the server hold.
type Limits struct {
	Request      int           // bytes in one command
	Arguments    int           // arguments in one command
	Inline       int           // bytes in one inline command
	Output       int           // bytes of replies that the client has not read
	WriteTimeout time.Duration // how long a client may leave waiting replies unread
}

// DefaultLimits returns the documented limits.
func DefaultLimits() Limits {
	return Limits{
		Request:      64 << 20,
		Arguments:    1 << 20,
		Inline:       64 << 10,
		Output:       128 << 20,
		WriteTimeout: 30 * time.Second,
	}
}
