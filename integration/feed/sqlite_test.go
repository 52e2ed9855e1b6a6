package feed

import (
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/throughline/throughline/integration/harness"
	"github.com/throughline/throughline/internal/testserver"
)

// awaitNoLocks waits for a stretch of time in which no other process is seen to lock
// the SQLite file.
func (s *stack) awaitNoLocks(stretch time.Duration) {
	s.t.Helper()
	file, err := os.Open(strings.TrimPrefix(s.db.URL, "sqlite:"))
	harness.Check(s.t, err)
	defer file.Close()
	testserver.Eventually(s.t, "a time without locks", func() bool {
		for began := time.Now(); time.Since(began) < stretch; time.Sleep(100 * time.Microsecond) {
			lock := syscall.Flock_t{Type: syscall.F_WRLCK}
			harness.Check(s.t, syscall.FcntlFlock(file.Fd(), syscall.F_GETLK, &lock))
			if lock.Type != syscall.F_UNLCK {
				return false
			}
		}
		return true
	})
}

// freezeBetweenStatements stops p. On SQLite it first lets p finish with the last
// change, as any process that is stopped inside a statement keeps the file locked.
func (s *stack) freezeBetweenStatements(p *harness.Proxy) {
	if s.dialect == sqlite {
		s.awaitSQL("NOT EXISTS (SELECT 1 FROM throughline_outbox)")
		s.awaitNoLocks(1500 * time.Millisecond)
	}
	p.Pause()
}
