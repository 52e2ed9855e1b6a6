package proxy

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/throughline/throughline/proxy/access"
	"github.com/throughline/throughline/proxy/command"
	"github.com/throughline/throughline/proxy/metrics"
	"github.com/throughline/throughline/proxy/passthrough"
	"github.com/throughline/throughline/proxy/push"
	"github.com/throughline/throughline/proxy/resp"
	"github.com/throughline/throughline/schema"
)

const (
	maxLabel     = 1024 // bounds the names that a connection keeps for its client
	maxDatabases = 16

	errDatabaseIndex resp.Error = "ERR DB index is out of range"
	errOneDatabase   resp.Error = "ERR DB index is out of range: Redis is a cluster, which has database 0 only"
	errProtoVersion  resp.Error = "ERR Protocol version is not an integer or out of range"
	errNoProto       resp.Error = "NOPROTO unsupported protocol version"
	errNoPassword    resp.Error = "ERR AUTH <password> called without any password configured for the default user. Are you sure your configuration is correct?" //nolint:gosec // no credential
	errHelloNoAuth   resp.Error = "NOAUTH HELLO must be called with the client already authenticated, otherwise the HELLO AUTH <user> <pass> option can be used to authenticate the client and select the RESP protocol version at the same time"
	errClientName    resp.Error = "ERR Client names cannot contain spaces, newlines or special characters."
	errClientID      resp.Error = "ERR Invalid client ID"
)

// A client is who is at the other end of a connection, and what it has chosen.
// Any goroutine may call describe.
type client struct {
	id        int64
	opened    time.Time
	transport *transport
	login     *access.Login
	mailbox   *push.Mailbox

	mu sync.Mutex // held to change settings, and by other goroutines to read them
	settings
}

type settings struct {
	name, libName, libVersion string
	db                        int64
	resp3                     bool
}

func (s settings) protocol() int64 {
	if s.resp3 {
		return 3
	}
	return 2
}

func (cl *client) update(change func(*settings)) {
	cl.mu.Lock()
	defer cl.mu.Unlock()
	change(&cl.settings)
	cl.transport.out.RESP3 = cl.resp3
	cl.mailbox.RESP3.Store(cl.resp3)
}

// target is the state that the client's commands expect of a link to Redis.
func (cl *client) target() passthrough.Target { return passthrough.Target{DB: cl.db, RESP3: cl.resp3} }

// describe returns the client's line in CLIENT LIST.
func (cl *client) describe() string {
	cl.mu.Lock()
	defer cl.mu.Unlock()
	socket := cl.transport.socket
	return fmt.Sprintf("id=%d addr=%s laddr=%s name=%s age=%d flags=N db=%d sub=0 psub=0 multi=-1 user=%s resp=%d lib-name=%s lib-ver=%s\n",
		cl.id, socket.RemoteAddr(), socket.LocalAddr(), cl.name, int(time.Since(cl.opened).Seconds()), cl.db,
		cl.login.UserName(), cl.protocol(), cl.libName, cl.libVersion)
}

// limitStranger holds a client to small requests for as long as it has no user.
func (cl *client) limitStranger() { cl.transport.in.Stranger = cl.login.User() == nil }

func (cl *client) authenticate(name, password []byte) error {
	if err := cl.login.Authenticate(name, password); err != nil {
		return err
	}
	cl.limitStranger()
	return nil
}

// reset logs out, and keeps only the library's name and version.
func (cl *client) reset(db int64) {
	cl.update(func(s *settings) { *s = settings{libName: s.libName, libVersion: s.libVersion, db: db} })
	cl.login.LogOut()
	cl.limitStranger()
}

func (cl *client) auth(c *command.Call) error {
	switch {
	case len(c.Args) == 3:
		return c.Done(cl.authenticate(c.Args[1], c.Args[2]))
	case len(c.Args) > 3:
		return resp.ErrSyntax
	case cl.login.Needless():
		return errNoPassword
	}
	return c.Done(cl.authenticate([]byte(schema.DefaultUser), c.Args[1]))
}

func (cl *client) hello(c *command.Call) error {
	next := cl.settings
	if len(c.Args) > 1 {
		version, ok := resp.ParseInt(c.Args[1])
		if !ok {
			return errProtoVersion
		}
		if version != 2 && version != 3 {
			return errNoProto
		}
		next.resp3 = version == 3
	}
	for i := 2; i < len(c.Args); {
		var err error
		switch rest := c.Args[i:]; {
		case resp.Is(rest[0], "auth") && len(rest) >= 3:
			err = cl.authenticate(rest[1], rest[2])
			i += 3
		case resp.Is(rest[0], "setname") && len(rest) >= 2:
			next.name, err = label(rest[1], errClientName)
			i += 2
		default:
			err = resp.Errorf("Syntax error in HELLO option '%s'", resp.Excerpt(rest[0]))
		}
		if err != nil {
			return err
		}
	}
	if cl.login.User() == nil {
		return errHelloNoAuth
	}
	cl.update(func(s *settings) { *s = next })
	c.Map(7)
	c.Strings("server", "redis", "version", metrics.RedisVersion, "proto")
	c.Int(next.protocol())
	c.Strings("id")
	c.Int(cl.id)
	c.Strings("mode", "standalone", "role", "master", "modules")
	c.Array(0)
	return nil
}

func (cl *client) selectDB(c *command.Call) error {
	db, err := c.Integer(1)
	switch {
	case err != nil:
		return err
	case db > 0 && c.Databases == 1:
		return errOneDatabase
	case db < 0 || db >= maxDatabases:
		return errDatabaseIndex
	}
	cl.update(func(s *settings) { s.db = db })
	c.OK()
	return nil
}

func (cl *client) getName(c *command.Call) error {
	if cl.name != "" {
		c.Strings(cl.name)
	} else {
		c.Null()
	}
	return nil
}

func (cl *client) setName(c *command.Call) error {
	return c.Done(cl.setLabel(&cl.name, c.Args[2], errClientName))
}

func (cl *client) setInfo(c *command.Call) error {
	attribute := resp.Excerpt(c.Args[2])
	invalid := resp.Errorf("%s cannot contain spaces, newlines or special characters.", attribute)
	switch {
	case resp.Is(attribute, "lib-name"):
		return c.Done(cl.setLabel(&cl.libName, c.Args[3], invalid))
	case resp.Is(attribute, "lib-ver"):
		return c.Done(cl.setLabel(&cl.libVersion, c.Args[3], invalid))
	}
	return resp.Errorf("Unrecognized option '%s'", attribute)
}

func (cl *client) setLabel(target *string, text []byte, invalid error) error {
	value, err := label(text, invalid)
	if err == nil {
		cl.update(func(*settings) { *target = value })
	}
	return err
}

// label checks that text can stand in a line of CLIENT LIST.
func label(text []byte, invalid error) (string, error) {
	if len(text) > maxLabel {
		return "", resp.Errorf("a client's name or attribute may have %d bytes", maxLabel)
	}
	if slices.ContainsFunc(text, func(b byte) bool { return b < '!' || b > '~' }) {
		return "", invalid
	}
	return string(text), nil
}

// listClients answers CLIENT LIST.
func listClients(c *command.Call, conns []*conn) error {
	switch filter := c.Args[2:]; {
	case len(filter) == 0:
	case len(filter) == 2 && resp.Is(filter[0], "type"):
		kind := strings.ToLower(string(resp.Excerpt(filter[1])))
		if slices.Contains([]string{"master", "replica", "slave", "pubsub"}, kind) {
			conns = nil
		} else if kind != "normal" {
			return resp.Errorf("Unknown client type '%s'", resp.Excerpt(filter[1]))
		}
	case len(filter) >= 2 && resp.Is(filter[0], "id"):
		wanted := map[int64]bool{}
		for _, arg := range filter[1:] {
			id, ok := resp.ParseInt(arg)
			if !ok {
				return errClientID
			}
			wanted[id] = true
		}
		conns = slices.DeleteFunc(conns, func(other *conn) bool { return !wanted[other.client.id] })
	default:
		return resp.ErrSyntax
	}
	var lines strings.Builder
	for _, other := range conns {
		lines.WriteString(other.client.describe())
	}
	c.Verbatim(lines.String())
	return nil
}
