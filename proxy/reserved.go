package proxy

import (
	"bytes"
	"cmp"
	_ "embed" // the scripts
	"slices"
	"strconv"
	"strings"

	"github.com/throughline/throughline/proxy/passthrough"
	"github.com/throughline/throughline/proxy/resp"
	"github.com/throughline/throughline/schema"
)

// This file keeps the proxy's own keys and channels from clients.

const (
	errReserved replyError = "ERR keys and channels that begin with " + schema.ReservedPrefix + " are the proxy's own"

	waitChannel = schema.ReservedPrefix + "wait"
)

var (
	//go:embed lua/flush.lua
	flushScript string
	//go:embed lua/dbsize.lua
	dbsizeScript string
	//go:embed lua/randomkey.lua
	randomKeyScript string
)

func reserved(name []byte) bool { return bytes.HasPrefix(name, []byte(schema.ReservedPrefix)) }

// A listing is the shape of a reply that may hold reserved names.
type listing uint8

const (
	nameList listing = iota + 1
	scanPage
)

// visible returns the reply without the reserved names.
func (l listing) visible(reply passthrough.Reply) passthrough.Reply {
	switch {
	case l == 0 || reply.IsError():
		return reply
	case l == scanPage:
		page := reply.Elements()
		return arrayOf(page[0], nameList.visible(page[1]))
	}
	return arrayOf(slices.DeleteFunc(reply.Elements(), func(name passthrough.Reply) bool { return reserved(name.Text()) })...)
}

func arrayOf(elements ...passthrough.Reply) passthrough.Reply {
	var w resp.Writer
	w.Array(len(elements))
	for _, e := range elements {
		w.Buf = append(w.Buf, e...)
	}
	return w.Buf
}

// screen refuses or rewrites a command of Redis's that could reach more than its keys.
func (c *conn) screen(req *request) error {
	switch name := req.remote.Name; name {
	case "keys", "pubsub|channels", "pubsub|shardchannels":
		req.listing = nameList
	case "dbsize", "randomkey":
		if c.multi.open || c.client.db == c.server.home() { // a queued SELECT may yet fail
			script := map[string]string{"dbsize": dbsizeScript, "randomkey": randomKeyScript}[name]
			req.plain = passthrough.Args("EVAL", script, "0", schema.ReservedPrefix)
		}
	case "publish", "spublish":
		return refuseReserved(req.args[1:2])
	case "pubsub|numsub", "pubsub|shardnumsub":
		return refuseReserved(req.args[2:])
	case "sort", "sort_ro":
		return c.screenSort(req.args[2:])
	}
	return nil
}

func refuseReserved(names [][]byte) error {
	if slices.ContainsFunc(names, reserved) {
		return errReserved
	}
	return nil
}

// screenSort checks the patterns of BY and GET, in which a member replaces the first star.
func (c *conn) screenSort(options [][]byte) error {
	for i := 0; i+1 < len(options); i++ {
		if passthrough.IsOption(options[i], "store") {
			i++
		} else if passthrough.IsOption(options[i], "by") || passthrough.IsOption(options[i], "get") {
			i++
			before, after, starred := bytes.Cut(options[i], []byte("*"))
			after, _, _ = bytes.Cut(after, []byte("->"))
			switch {
			case !starred:
			case reserved(before) || strings.HasPrefix(schema.ReservedPrefix, string(before)): //nolint:gocritic // a member can complete the prefix
				return errorf("the pattern '%s' could reach the proxy's own keys; begin it with a prefix of yours", cut(options[i]))
			case c.isMapped(slices.Concat(before, []byte("1"), after)):
				return errorf("SORT is not implemented for mapped keys, such as those of '%s'", cut(options[i]))
			}
		}
	}
	return nil
}

// routeKeyless sends Redis those commands of the table that turn out to be for it.
func (c *conn) routeKeyless(req *request) {
	switch name := req.command.name; {
	case c.server.redis == nil:
	case name == "scan" && scannedMapping(c.schema, req.args) == nil:
		req.plain, req.listing, req.route = req.args, scanPage, relaying
	case (name == "flushdb" || name == "flushall") && c.multi.open && validFlush(req.args):
		req.plain, req.route = c.flushStep(req, "", -1), relaying
	}
}

// scan gets the calls that routeKeyless has left.
func scan(c *call) error {
	if s := c.conn.schema; scannedMapping(s, c.args) == nil {
		return errorf("without the redis setting, SCAN needs a MATCH inside one mapping; the patterns are %s", patterns(s))
	}
	return scanRows(c)
}

func validFlush(args [][]byte) bool {
	return len(args) == 1 || len(args) == 2 && (is(args[1], "sync") || is(args[1], "async"))
}

// flushStep is the command that flushes so many pages, or all for -1, from
// the place that the last step returned, or else from the start.
func (c *conn) flushStep(req *request, place string, pages int) [][]byte {
	scope, first := "all", int64(0)
	if req.command.name == "flushdb" {
		scope, first = "db", c.database()
	}
	place = cmp.Or(place, strconv.FormatInt(first, 10)+" 0")
	return passthrough.Args("EVAL", flushScript, "0", schema.ReservedPrefix, scope, place, strconv.Itoa(pages))
}

// flushPlain goes page by page, so that Redis stays free for the cache's traffic.
func flushPlain(c *call) error {
	if !validFlush(c.args) {
		return errSyntax
	}
	if c.conn.server.redis == nil {
		return c.done(nil)
	}
	masters, err := c.conn.server.redis.Masters()
	if err != nil {
		return relayError(err, false)
	}
	for place, begun := "", false; len(masters) > 0; begun = true {
		reply, err := c.conn.ask(masters[0], c.conn.flushStep(&c.request, place, 1), true)
		switch {
		case begun && (err != nil || reply.IsError()):
			return replyError("UNKNOWN Redis failed after some of the keys were deleted")
		case err != nil:
			return err
		case reply.IsError():
			return replyError(reply.Text())
		case reply[0] == '$':
			place = string(reply.Text())
		default:
			place, masters = "", masters[1:]
		}
	}
	return c.done(nil)
}
