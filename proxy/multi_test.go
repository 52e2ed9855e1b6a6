package proxy

import (
	"strings"
	"testing"
)

// exec runs the commands, given with commas between them, as a transaction.
func (w *wire) exec(commands, want string) {
	w.t.Helper()
	w.play("MULTI => +OK")
	for command := range strings.SplitSeq(commands, ", ") {
		w.do(command)
	}
	w.play("EXEC => " + want)
}

func TestTransactions(t *testing.T) {
	t.Parallel()
	f, _ := startWithRedis(t, func(s *Server) { s.limits.MultiCommands, s.limits.MultiBytes = 5, 200 })
	w := dial(t, f.addr)
	w.play("EXEC => -ERR EXEC without MULTI\nSET k 1 => +OK")
	w.exec("SET s:1 a, INCR s:1, PING, GET s:1, GET k", "*5 +OK -ERR value is not an integer or out of range +PONG $1 a $1 1")
	w.exec("INCR k, MGET s:1 k", "*2 :2 *2 $1 a $1 2")
	w.exec("SET s:1 b, HSET user:2 email ada@example.com", "-EXECABORT Transaction discarded because of: …email…")
	for _, refused := range []string{"SET k 9", "NOSUCH", "GET", "SUBSCRIBE c", "PING, PING, PING, PING, PING", "ECHO " + strings.Repeat("x", 200)} {
		w.exec("SET s:1 b, "+refused, "-"+string(errExecAbort))
	}
	w.play(`
		MULTI => +OK
		MULTI => -ERR MULTI calls can not be nested
		WATCH k => -ERR WATCH inside MULTI is not allowed
		SET s:1 b => +QUEUED
		DISCARD => +OK
		MGET s:1 k => *2 $1 a $1 2`)
	before := f.Store().Stats()
	w.exec("PTTL s:1, GET s:1", "*2 :-1 $1 a")
	if after := f.Store().Stats(); after.Queries != before.Queries || after.Commits != before.Commits {
		t.Errorf("a transaction of cached reads went to the database: %+v, then %+v", before, after)
	}
}

func TestWatch(t *testing.T) {
	t.Parallel()
	f, _ := startWithRedis(t)
	w, other := dial(t, f.addr), dial(t, f.addr)
	for key, otherKind := range map[string]string{"k": "s:2", "s:1": "k2"} {
		watch := "WATCH " + key + " => +OK"
		w.play(watch)
		w.exec("INCR "+key, "*1 :1")
		w.play(watch)
		other.play("INCR " + key + " => :2")
		w.exec("INCR "+key, "*-1")
		w.play(watch + "\nUNWATCH => +OK")
		other.play("INCR " + key + " => :3")
		w.exec("INCR "+key, "*1 :4")
		w.play(watch)
		w.exec("INCR "+otherKind, "-EXECABORT…")
		w.play("WATCH k s:1 => +OK")
		other.play("INCR " + key + " => :5")
		w.exec("PING", "*-1")
	}
}
