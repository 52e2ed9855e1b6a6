package feed

import (
	"strings"

	"github.com/throughline/throughline/integration/harness"
)

// holdForReplica makes a commit wait, logged but invisible, for a semi-synchronous
// replica that never comes.
func holdForReplica(s *stack, statement string) func() {
	semi := "SET GLOBAL rpl_semi_sync_master"
	if !strings.Contains(s.db.Value("SELECT VERSION()"), "MariaDB") {
		s.db.Run("INSTALL PLUGIN rpl_semi_sync_source SONAME 'semisync_source.so'")
		semi = "SET GLOBAL rpl_semi_sync_source"
	}
	s.db.Run(semi+"_wait_point = AFTER_SYNC", semi+"_timeout = 60000", semi+"_enabled = ON")
	done := make(chan error, 1)
	go func() {
		_, err := s.db.Exec(statement)
		done <- err
	}()
	// A follower that has read the event waits too, for its GTID or in a write of its own.
	const running = "EXISTS (SELECT 1 FROM information_schema.processlist WHERE db = DATABASE() AND "
	s.awaitSQL(running + "info LIKE '" + strings.ReplaceAll(statement, "'", "''") + "')")
	s.awaitSQL(running + "(info LIKE 'INSERT INTO throughline_binlog%' OR info LIKE 'SELECT WAIT_FOR%'))")
	return func() {
		s.db.Run(semi + "_enabled = OFF")
		harness.Check(s.t, <-done)
	}
}
