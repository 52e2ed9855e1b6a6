//go:build unix

package resp

import (
	"net"
	"syscall"
)

// nonblockingWriter returns a function that writes as much as conn takes at
// once, or nil if conn is not a plain socket. That saves most replies a
// goroutine switch. Errors are left for the blocking write that follows to find.
func nonblockingWriter(conn net.Conn) func([]byte) int {
	socket, ok := conn.(syscall.Conn)
	if !ok {
		return nil
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return nil
	}
	var data []byte
	var written int
	attempt := func(fd uintptr) bool {
		written, _ = syscall.Write(int(fd), data)
		return true
	}
	return func(b []byte) int {
		data, written = b, 0
		_ = raw.Write(attempt)
		data = nil
		return max(written, 0)
	}
}
