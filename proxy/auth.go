package proxy

import (
	"bytes"
	"iter"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/throughline/throughline/schema"
)

const (
	errNoAuth      replyError = "NOAUTH Authentication required."
	errHelloNoAuth replyError = "NOAUTH HELLO must be called with the client already authenticated, otherwise the HELLO AUTH <user> <pass> option can be used to authenticate the client and select the RESP protocol version at the same time"
	errNoKeyAccess replyError = "NOPERM this user has no permissions to access one of the keys used as arguments; see the user's keys setting"
)

const beyondKeys = "it can reach beyond the user's keys setting"

// A roster holds the users by name. It is replaced whole, and never changed.
type roster map[string]*schema.User

// anyone is the user of a server that has none.
var anyone = &schema.User{Name: schema.DefaultUser}

// SetUsers replaces the users; none lets everyone in. Open connections get
// their user's new rights, and are logged out if it is gone.
func (s *Server) SetUsers(users []schema.User) {
	r := roster{}
	for _, u := range users {
		r[u.Name] = &u
	}
	s.users.Store(&r)
	for _, c := range s.connections() {
		if name := c.login.name.Load(); name != nil && r[*name] == nil {
			c.forgetLogin()
		}
		if c.subscribed() && c.user() == nil { // it would go on listening
			c.drop()
		}
	}
}

// find returns nil unless the password is that user's.
func (r roster) find(name, password []byte) *schema.User {
	u, known := r[string(name)]
	if !known {
		u = anyone // compared all the same, so that the time taken tells no names
	}
	if !u.Password.Matches(password) || !known {
		return nil
	}
	return u
}

// Authenticate returns the user whom a name and a password prove, or nil. A
// server without users takes everyone, whatever they give.
func (s *Server) Authenticate(name, password string) *schema.User {
	users := *s.users.Load()
	if len(users) == 0 {
		return anyone
	}
	return users.find([]byte(name), []byte(password))
}

// MaySee reports whether a user's keys setting covers key.
func MaySee(u *schema.User, key []byte) bool {
	return u.Keys == nil || slices.ContainsFunc(u.Keys, func(glob string) bool { return globMatch([]byte(glob), key) })
}

// A login is who a connection has proved to be.
type login struct {
	name atomic.Pointer[string] // nil before authentication

	// A loop over an iterator that is not inlined allocates its body, so permit
	// uses one that is made once.
	inspect func(key []byte) bool
	denied  bool
}

// user returns the connection's user, or nil if it has yet to authenticate.
// Any goroutine may call it.
func (c *conn) user() *schema.User {
	users := *c.server.users.Load()
	if len(users) == 0 {
		return anyone
	}
	if name := c.login.name.Load(); name != nil {
		return users[*name]
	}
	return nil
}

// userName is the user as ACL WHOAMI and CLIENT LIST give it.
func (c *conn) userName() string {
	if u := c.user(); u != nil {
		return u.Name
	}
	return schema.DefaultUser
}

// authenticate logs the connection in. A failure leaves it as it was.
func (c *conn) authenticate(name, password []byte) error {
	users := *c.server.users.Load()
	if len(users) == 0 && string(name) == schema.DefaultUser {
		return nil // as in a Redis without passwords
	}
	u := users.find(name, password)
	if u == nil {
		return errWrongPass
	}
	c.login.name.Store(&u.Name)
	c.in.Stranger = false
	return nil
}

// logOut makes the connection a stranger, with small limits and little time.
func (c *conn) logOut() {
	c.forgetLogin()
	c.in.Stranger = c.user() == nil
}

// forgetLogin may be called by any goroutine.
func (c *conn) forgetLogin() {
	if c.login.name.Swap(nil) != nil {
		c.guard.patience.Reset(c.server.limits.AuthTimeout)
	}
}

// permit returns NOAUTH or NOPERM unless the user may run the command, which is
// named as in the table. writes is whether it can change data.
func (c *conn) permit(name string, writes bool, keys iter.Seq[[]byte]) error {
	switch u := c.user(); {
	case u == anyone:
		return nil
	case u == nil:
		if name == "auth" || name == "hello" || name == "quit" || name == "reset" {
			return nil
		}
		return errNoAuth
	case writes && u.ReadOnly:
		return noPermission(name, "the user is read_only")
	case u.Keys == nil:
		return nil
	case reachesAnyKey(name):
		return noPermission(name, beyondKeys)
	}
	if c.login.inspect == nil {
		c.login.inspect = func(key []byte) bool {
			c.login.denied = !c.maySee(key)
			return !c.login.denied
		}
	}
	if c.login.denied = false; keys != nil {
		keys(c.login.inspect)
	}
	if c.login.denied {
		return errNoKeyAccess
	}
	return nil
}

// maySee reports whether the user may know of key. Any goroutine may call it.
func (c *conn) maySee(key []byte) bool {
	u := c.user()
	return u != nil && MaySee(u, key)
}

// reachesAnyKey reports whether a command can reveal or change keys that it
// does not declare. SORT can through BY and GET.
func reachesAnyKey(name string) bool {
	switch parent, _, _ := strings.Cut(name, "|"); parent {
	case "keys", "randomkey", "dbsize", "flushall", "flushdb", "sort", "sort_ro",
		"eval", "eval_ro", "evalsha", "evalsha_ro", "script", "fcall", "fcall_ro", "function", "slowlog", "psubscribe":
		return true
	}
	return name == "cache|flush" || name == "cache|preload"
}

// permitArguments refuses a user with keys what tells of other keys only with
// certain arguments: Redis's own SCAN, key-space events, and broadcast tracking.
func (c *conn) permitArguments(args [][]byte) error {
	if u := c.user(); u == nil || u.Keys == nil {
		return nil
	}
	switch name := args[0]; {
	case is(name, "scan") && scannedMapping(c.schema, args) == nil:
		return noPermission("scan", beyondKeys)
	case is(name, "subscribe") && slices.ContainsFunc(args, func(channel []byte) bool { return bytes.HasPrefix(channel, []byte("__key")) }):
		return noPermission("subscribe", beyondKeys)
	case is(name, "client") && len(args) > 1 && is(args[1], "tracking") && slices.ContainsFunc(args, func(arg []byte) bool { return is(arg, "bcast") }):
		return noPermission("client|tracking", beyondKeys)
	}
	return nil
}

func noPermission(name, why string) error {
	return replyError("NOPERM this user has no permissions to run the '" + name + "' command; " + why)
}

func auth(c *call) error {
	switch {
	case len(c.args) == 3:
		return c.done(c.conn.authenticate(c.args[1], c.args[2]))
	case len(c.args) > 3:
		return errSyntax
	case c.conn.user() == anyone:
		return errNoPassword
	}
	return c.done(c.conn.authenticate([]byte(schema.DefaultUser), c.args[1]))
}

func aclWhoAmI(c *call) error {
	c.Strings(c.conn.userName())
	return nil
}
