package proxy

import (
	"slices"
	"strings"

	"github.com/throughline/throughline/proxy/passthrough"
	"github.com/throughline/throughline/schema"
)

// A route is the way in which a request is run.
type route uint8

const (
	alone    route = iota // at once, when everything before it is done
	reading               // on rows fetched by one Store.Read
	writing               // in a transaction, by one Store.Write
	relaying              // by Redis, in a batch
	blocking              // by Redis, on a link of its own
	mixing                // partly on rows and partly by Redis
)

// A request is a command that is ready to run.
type request struct {
	command *command     // nil if only Redis knows it
	args    [][]byte     // args[0] is the command's name; of a mixed request, the mapped part
	keys    []schema.Key // the mapped keys, in order
	sent    [][]byte     // of a queued request, args as they came

	remote  *passthrough.Command // nil if command is not
	plain   [][]byte             // what Redis is to run, if anything
	mapped  []bool               // for each key of a mixed request
	listing listing
	route   route
	writes  bool // it can change data
	tracked bool // the client may cache its reply
}

func (r *request) name() string {
	if r.command != nil {
		return r.command.name
	}
	return r.remote.Name
}

// blind reports whether the request overwrites its keys whatever they held.
func (r *request) blind() bool {
	return r.command.name == "set" && len(r.args) == 3 || r.command.name == "mset"
}

// onRows reports whether the request reads or changes rows.
func (r *request) onRows() bool { return len(r.keys) > 0 && r.command.flags&(readonly|write) != 0 }

// prepare finds req's command, checks that it may run and routes it. Its keys
// last until the next prepare.
func (c *conn) prepare(req *request) (err error) {
	run := &c.run
	if len(run.requests) == 0 {
		run.ids = run.ids[:0]
	}
	if err := c.permitArguments(req.args); err != nil {
		return err
	}
	run.names, run.matched = run.names[:0], run.matched[:0]
	if req.command, err = c.server.commands.resolve(req.args); req.command == nil {
		return c.prepareRemote(req, err)
	} else if err != nil {
		return err
	}
	cmd := req.command
	for name := range cmd.keys.of(req.args) {
		run.names = append(run.names, name)
	}
	req.writes = cmd.flags&(write|evicts) != 0
	if err := c.permit(cmd.name, req.writes, run.eachName); err != nil {
		return err
	}
	unmapped, err := c.match(cmd.flags&write != 0)
	if req.keys = run.matched; err == nil && cmd.flags&write != 0 {
		err = refuseWrite(req.keys, cmd.flags&deletes != 0)
	}
	switch {
	case err != nil:
		return err
	case len(run.names) == 0:
		c.routeKeyless(req)
	case unmapped == nil:
		req.route = rowRoute(req)
	case c.server.redis == nil || cmd.flags&(readonly|write|watches) == 0:
		return unmappedError(unmapped, c.schema)
	case len(req.keys) == 0 && cmd.flags&watches == 0:
		req.plain, req.route = req.args, relaying
	case req.writes || cmd.keys != keySpec{1, -1, 1}:
		return errorf("%s cannot take mapped keys together with unmapped ones such as '%s'; send them separately", cmd.title(), cut(unmapped))
	default:
		c.split(req)
	}
	return nil
}

// refuseWrite goes by the mappings alone, so that the mistake shows whatever the
// rows hold, and none is locked for it.
func refuseWrite(keys []schema.Key, deleting bool) error {
	refuse := (*schema.Mapping).RefuseWrite
	if deleting {
		refuse = (*schema.Mapping).RefuseDelete
	}
	for _, key := range keys {
		if err := refuse(key.Mapping); err != nil {
			return err
		}
	}
	return nil
}

func rowRoute(req *request) route {
	switch flags := req.command.flags; {
	case flags&readonly != 0:
		return reading
	case flags&write == 0, flags&deletes != 0 && !slices.ContainsFunc(req.keys, deletesData):
		return alone
	}
	return writing
}

// match puts the mapped keys among run.names in run.matched, and returns one of the others.
func (c *conn) match(writes bool) (unmapped []byte, err error) {
	run := &c.run
	for _, name := range run.names {
		var key schema.Key
		switch key, run.ids = c.schema.Match(name, run.ids); {
		case key.Mapping != nil:
			run.matched = append(run.matched, key)
		case c.server.redis != nil && reserved(name):
			return nil, errReserved
		case len(name) == 0:
			unmapped = []byte{}
		default:
			unmapped = name
		}
		if writes && key.Mapping == nil && c.server.redis != nil {
			if err := c.refuseNearMiss(name); err != nil {
				return nil, err
			}
		}
	}
	return unmapped, nil
}

// refuseNearMiss keeps a write that was meant for a row from ending up in Redis only.
func (c *conn) refuseNearMiss(name []byte) error {
	err := c.schema.NearMiss(name)
	if err != nil && slices.ContainsFunc(c.schema.Passthrough, func(glob string) bool { return globMatch([]byte(glob), name) }) {
		return nil
	}
	return err
}

func (c *conn) isMapped(name []byte) bool {
	key, _ := c.schema.Match(name, nil)
	return key.Mapping != nil
}

// split makes two commands of one whose arguments are all keys.
func (c *conn) split(req *request) {
	names := req.args[1:]
	req.args, req.plain = [][]byte{req.args[0]}, [][]byte{req.args[0]}
	for _, name := range names {
		mapped := c.isMapped(name)
		if req.mapped = append(req.mapped, mapped); mapped {
			req.args = append(req.args, name)
		} else {
			req.plain = append(req.plain, name)
		}
	}
	if req.command.flags&watches == 0 {
		req.route = mixing
	}
}

// prepareRemote is prepare for a command that the table lacks, for the given reason.
func (c *conn) prepareRemote(req *request, unknown error) (err error) {
	redis, run := c.server.redis, &c.run
	switch {
	case redis == nil:
		return c.refuseUnknown(req.args, unknown)
	case c.user() == nil:
		return errNoAuth
	}
	cmd, err := redis.Lookup(req.args)
	switch {
	case err != nil:
		return relayError(err, false)
	case cmd == nil, cmd.IsContainer() && c.server.commands.find(req.args[0]) != nil:
		return unknown
	case cmd.Admin:
		return errorf("%s is refused: Throughline does not pass on server administration; connect to Redis itself for that", title(cmd.Name))
	case c.server.commands.find(req.args[0]) != nil: // such a subcommand would describe the wrong server
		return unknown
	case cmd.IsContainer() && len(req.args) > 1:
		return unknownSubcommandError(cmd.Name, req.args[1])
	case !cmd.Accepts(len(req.args)):
		return wrongArity(cmd.Name)
	}
	req.remote, req.writes, req.plain, req.route = cmd, cmd.Writes, req.args, relaying
	if run.names, err = redis.AppendKeys(run.names, cmd, req.args); err != nil {
		return relayError(err, false)
	}
	if err := c.permit(cmd.Name, cmd.Writes, run.eachName); err != nil {
		return err
	}
	if _, err := c.match(cmd.Writes); err != nil {
		return err
	} else if err := refuseWrite(run.matched, false); err != nil && cmd.Writes {
		return err
	} else if len(run.matched) > 0 {
		return errorf("%s is not implemented for mapped keys, such as those of %s", title(cmd.Name), run.matched[0].Mapping.Pattern)
	}
	if _, blocks := cmd.Blocks(req.args); blocks {
		req.route = blocking
	}
	return c.screen(req)
}

// title is a command's name as a user types it: "CLIENT ID".
func title(name string) string { return strings.ToUpper(strings.ReplaceAll(name, "|", " ")) }
