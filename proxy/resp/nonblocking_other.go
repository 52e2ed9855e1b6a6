//go:build !unix

package resp

import "net"

// nonblockingWriter returns nil, so that every reply goes through the queue.
func nonblockingWriter(net.Conn) func([]byte) int { return nil }
