package testserver

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"
)

// Usage returns the processor time that the process has taken, and the most
// bytes that it has had resident. It needs Linux.
func (p *Process) Usage(t testing.TB) (cpu time.Duration, peak int64) {
	t.Helper()
	after := func(file, mark string) string {
		text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", p.cmd.Process.Pid, file))
		check(t, err)
		_, rest, _ := strings.Cut(string(text), mark)
		return rest
	}
	const tick, userField = 10 * time.Millisecond, 11 // counted from after the name
	var user, system time.Duration
	fields := strings.Fields(after("stat", ") "))
	_, err := fmt.Sscan(fields[userField]+" "+fields[userField+1]+after("status", "VmHWM:"), &user, &system, &peak)
	check(t, err)
	return (user + system) * tick, peak << 10
}
