package proxy

import (
	"strings"
	"testing"
	"time"

	"github.com/throughline/throughline/schema"
)

func withUsers(s *Server) {
	s.SetUsers([]schema.User{
		{Name: "default", Password: schema.NewPassword("open")},
		{Name: "reader", Password: schema.NewPassword("r"), ReadOnly: true},
		{Name: "tenant", Password: schema.NewPassword("t"), Keys: []string{"s:mine*", "mine:*"}},
	})
}

func TestAuthentication(t *testing.T) {
	t.Parallel()
	dial(t, start(t, withUsers).addr).play(`
		GET s:1 => -NOAUTH Authentication required.
		PING => -NOAUTH Authentication required.
		MULTI => -NOAUTH Authentication required.
		HELLO 3 => -NOAUTH HELLO must be called…
		AUTH r => -WRONGPASS invalid username-password pair or user is disabled.
		AUTH nobody open => -WRONGPASS…
		HELLO 2 AUTH reader open => -WRONGPASS…
		AUTH open => +OK
		ACL WHOAMI => $7 default
		HELLO 2 AUTH reader r => *14…
		AUTH tenant wrong => -WRONGPASS…
		ACL WHOAMI => $6 reader
		CLIENT INFO => $…user=reader…
		RESET => +RESET
		GET s:1 => -NOAUTH…`)
}

func TestStrangersGetLittle(t *testing.T) {
	t.Parallel()
	f := start(t, withUsers)
	for input, want := range map[string]string{
		"*11\r\n":                                "-ERR Protocol error: unauthenticated multibulk length\r\n",
		"*1\r\n$16385\r\n":                       "-ERR Protocol error: unauthenticated bulk length\r\n",
		"AUTH open\r\nRESET\r\n*1\r\n$16385\r\n": "+OK\r\n+RESET\r\n-ERR Protocol error: unauthenticated bulk length\r\n",
		"AUTH open\r\n" + frame("SET", "s:1", strings.Repeat("x", 1<<20)) + "QUIT\r\n": "+OK\r\n+OK\r\n+OK\r\n",
	} {
		w := dial(t, f.addr)
		if w.send(input); w.rest() != want {
			t.Errorf("%.40q did not get %q", input, want)
		}
	}

	f = start(t, withUsers, func(s *Server) { s.limits.AuthTimeout = time.Second })
	known := dial(t, f.addr)
	known.play("AUTH open => +OK")
	if got := dial(t, f.addr).rest(); !strings.Contains(got, "limits.auth_timeout") {
		t.Errorf("a silent stranger got %q", got)
	}
	known.play("PING => +PONG")
}

func TestRights(t *testing.T) {
	t.Parallel()
	f, _ := startWithRedis(t, withUsers)
	dial(t, f.addr).play(`
		AUTH open => +OK
		MSET s:mine 1 s:theirs 2 => +OK
		MSET mine:a 1 theirs 2 => +OK
		AUTH reader r => +OK
		MGET s:theirs theirs => *2 $1 2 $1 2
		SET s:theirs 3 => -NOPERM this user has no permissions to run the 'set' command…read_only
		AUTH tenant t => +OK
		INCR s:mine => :2
		INCR mine:a => :2
		MGET s:mine s:theirs => -NOPERM this user has no permissions to access one of the keys used as arguments…
		SCAN 0 MATCH s:* => *2 $1 0 *1 $6 s:mine
		MULTI => +OK
		DEL s:theirs => -NOPERM…
		EXEC => -EXECABORT…`)

	both := []string{"FLUSHALL", "FLUSHDB", "CACHE FLUSH", "CACHE PRELOAD users", "CACHE EVICT s:theirs", "DEL theirs", "GETDEL s:theirs", "RENAME mine:a theirs",
		"EVAL return 0", "FCALL f 0", "FUNCTION FLUSH", "SORT mine:l STORE theirs", "BLPOP theirs 1", "COPY theirs mine:b"}
	for login, commands := range map[string][]string{
		"reader r": append([]string{"PUBLISH news x"}, both...),
		"tenant t": append([]string{"KEYS *", "SCAN 0", "RANDOMKEY", "DBSIZE", "EVAL_RO return 0", "SORT_RO mine:l GET theirs", "WATCH theirs", "WATCH s:theirs",
			"CACHE EXPLAIN s:theirs", "OBJECT ENCODING theirs", "XREAD STREAMS theirs 0", "ZUNION 1 theirs",
			"PSUBSCRIBE *", "SUBSCRIBE __keyevent@0__:set", "CLIENT TRACKING ON BCAST"}, both...),
	} {
		for _, command := range commands {
			dial(t, f.addr).play("AUTH " + login + " => +OK\n" + command + " => -NOPERM…")
		}
	}
	dial(t, f.addr).play("AUTH open => +OK\nMGET s:theirs theirs => *2 $1 2 $1 2")
}

func TestReplacedUsersApplyAtOnce(t *testing.T) {
	t.Parallel()
	f := start(t, withUsers)
	kept, gone := dial(t, f.addr), dial(t, f.addr)
	kept.play("AUTH reader r => +OK")
	gone.play("AUTH open => +OK")
	f.SetUsers([]schema.User{{Name: "reader"}})
	kept.play("SET s:1 a => +OK")
	gone.play("GET s:1 => -NOAUTH…")
}
