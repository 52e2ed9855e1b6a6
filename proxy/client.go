package proxy

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/throughline/throughline/proxy/resp"
)

// maxLabel bounds the names that a connection keeps for its client.
const maxLabel = 1024

// A client is what a connection's commands have set.
type client struct {
	name, libName, libVersion string
	db                        int64
	resp3                     bool
}

func (cl client) protocol() int64 {
	if cl.resp3 {
		return 3
	}
	return 2
}

func (c *conn) update(change func(*client)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change(&c.client)
	c.out.RESP3 = c.client.resp3
}

// describe returns the connection's line in CLIENT LIST.
func (c *conn) describe() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	cl := c.client
	return fmt.Sprintf("id=%d addr=%s laddr=%s name=%s age=%d flags=N db=%d sub=0 psub=0 multi=-1 user=%s resp=%d lib-name=%s lib-ver=%s\n",
		c.id, c.socket.RemoteAddr(), c.socket.LocalAddr(), cl.name, int(time.Since(c.opened).Seconds()), cl.db, c.userName(), cl.protocol(), cl.libName, cl.libVersion)
}

// label checks that text can stand in a line of CLIENT LIST.
func label(text []byte, invalid error) (string, error) {
	if len(text) > maxLabel {
		return "", errorf("a client's name or attribute may have %d bytes", maxLabel)
	}
	if slices.ContainsFunc(text, func(b byte) bool { return b < '!' || b > '~' }) {
		return "", invalid
	}
	return string(text), nil
}

func clientID(c *call) error {
	c.Int(c.conn.id)
	return nil
}

func clientGetName(c *call) error {
	if name := c.conn.client.name; name != "" {
		c.Strings(name)
	} else {
		c.Null()
	}
	return nil
}

func clientSetName(c *call) error { return c.setLabel(&c.conn.client.name, c.args[2], errClientName) }

func clientSetInfo(c *call) error {
	attribute := cut(c.args[2])
	invalid := errorf("%s cannot contain spaces, newlines or special characters.", attribute)
	switch {
	case is(attribute, "lib-name"):
		return c.setLabel(&c.conn.client.libName, c.args[3], invalid)
	case is(attribute, "lib-ver"):
		return c.setLabel(&c.conn.client.libVersion, c.args[3], invalid)
	}
	return errorf("Unrecognized option '%s'", attribute)
}

func (c *call) setLabel(target *string, text []byte, invalid error) error {
	value, err := label(text, invalid)
	if err == nil {
		c.conn.update(func(*client) { *target = value })
	}
	return c.done(err)
}

func clientInfo(c *call) error {
	c.Verbatim(c.conn.describe())
	return nil
}

func clientList(c *call) error {
	conns := c.conn.server.connections()
	switch filter := c.args[2:]; {
	case len(filter) == 0:
	case len(filter) == 2 && is(filter[0], "type"):
		kind := strings.ToLower(string(cut(filter[1])))
		if slices.Contains([]string{"master", "replica", "slave", "pubsub"}, kind) {
			conns = nil
		} else if kind != "normal" {
			return errorf("Unknown client type '%s'", cut(filter[1]))
		}
	case len(filter) >= 2 && is(filter[0], "id"):
		wanted := map[int64]bool{}
		for _, arg := range filter[1:] {
			id, ok := resp.ParseInt(arg)
			if !ok {
				return errClientID
			}
			wanted[id] = true
		}
		conns = slices.DeleteFunc(conns, func(other *conn) bool { return !wanted[other.id] })
	default:
		return errSyntax
	}
	var lines strings.Builder
	for _, other := range conns {
		lines.WriteString(other.describe())
	}
	c.Verbatim(lines.String())
	return nil
}

// clientSwitch accepts the settings of Redis's own eviction, which has no part here.
func clientSwitch(c *call) error {
	if !is(c.args[2], "on") && !is(c.args[2], "off") {
		return errSyntax
	}
	c.OK()
	return nil
}
