package passthrough

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/throughline/throughline/proxy/resp"
)

// A Command is what Redis says of one of its commands.
type Command struct {
	Name   string // in lower case; "script|load" for a subcommand
	Admin  bool   // it administers the server, or changes a connection that others share
	Writes bool   // it can change data, or reach other clients

	arity       int
	blocking    bool
	fixed       keySpec
	movable     bool
	specs       []keySpec // of a movable command; nil if only Redis can find its keys
	subcommands catalog
}

type catalog map[string]*Command

// What Redis's flags leave unsaid. A container stands for its subcommands.
var (
	administration = strings.Fields(`acl asking bgrewriteaof bgsave client cluster clusterscan config debug failover
		memory|purge migrate module monitor psync readonly readwrite replconf replicaof restore-asking save script|debug
		sentinel sflush shutdown slaveof swapdb sync trimslots`)
	writers = strings.Fields("eval evalsha fcall publish spublish script|flush script|kill function|kill")
)

// Lookup returns the command or subcommand that args call. If the name is
// unknown it returns nil, and if the subcommand is, its container.
func (u *Upstream) Lookup(args [][]byte) (*Command, error) {
	known := u.catalog.Load()
	if known == nil {
		if _, err, _ := u.flights.Do("catalog", func() (any, error) { return nil, u.loadCatalog() }); err != nil {
			return nil, err
		}
		known = u.catalog.Load()
	}
	cmd := known.find(args[0])
	if cmd != nil && len(args) > 1 {
		if sub := cmd.subcommands.find(args[1]); sub != nil {
			return sub, nil
		}
	}
	return cmd, nil
}

func (u *Upstream) loadCatalog() error {
	masters, err := u.Masters()
	for _, master := range masters {
		var reply resp.Reply
		if reply, err = u.inquire(master, "COMMAND"); err == nil {
			u.catalog.Store(new(parseCatalog(reply)))
			break
		}
	}
	return err
}

func (c catalog) find(name []byte) *Command {
	lower := make([]byte, 0, 64)
	if len(c) == 0 || len(name) > cap(lower) {
		return nil
	}
	for _, b := range name {
		if 'A' <= b && b <= 'Z' {
			b += 'a' - 'A'
		}
		lower = append(lower, b)
	}
	return c[string(lower)]
}

func parseCatalog(list resp.Reply) catalog {
	c := catalog{}
	for _, entry := range list.Elements() {
		var f [10]resp.Reply // older servers give fewer
		copy(f[:], entry.Elements())
		name := strings.ToLower(string(f[0].Text()))
		flags := f[2]
		container, _, _ := strings.Cut(name, "|")
		listed := slices.Contains(administration, name) || slices.Contains(administration, container)
		cmd := &Command{
			Name:        name,
			Admin:       flags.Has("admin") || listed,
			Writes:      flags.Has("write") || slices.Contains(writers, name),
			arity:       int(f[1].Int()),
			blocking:    flags.Has("blocking"),
			movable:     flags.Has("movablekeys"),
			specs:       parseKeySpecs(f[8]),
			subcommands: parseCatalog(f[9]),
		}
		if first, last := int(f[3].Int()), int(f[4].Int()); first > 0 && !flags.Has("pubsub") { // a shard's channel is no key
			if last > 0 {
				last -= first
			}
			cmd.fixed = keySpec{index: first, last: last, step: int(f[5].Int())}
		}
		c[name[strings.IndexByte(name, '|')+1:]] = cmd
	}
	return c
}

// IsContainer reports whether the command has subcommands.
func (cmd *Command) IsContainer() bool { return len(cmd.subcommands) > 0 }

// Accepts reports whether n arguments, the name included, suit the command.
func (cmd *Command) Accepts(n int) bool { return n == cmd.arity || cmd.arity < 0 && n >= -cmd.arity }

// A keySpec finds some of a command's keys. The zero keySpec finds none.
type keySpec struct {
	index   int    // where the keys begin, or the search for keyword does
	keyword string // precedes the keys

	last  int // relative to the beginning, or if negative to the end
	limit int // only this fraction of the rest are keys
	step  int

	counted        bool // an argument gives their number
	countAt, first int  // relative to the beginning
}

func parseKeySpecs(list resp.Reply) []keySpec {
	var specs []keySpec
	for _, entry := range list.Elements() {
		begin := entry.Field("begin_search").Field("spec")
		find := entry.Field("find_keys").Field("spec")
		number := func(r resp.Reply, name string) int { return int(r.Field(name).Int()) }
		spec := keySpec{
			index: number(begin, "index") + number(begin, "startfrom"), keyword: string(begin.Field("keyword").Text()),
			last: number(find, "lastkey"), limit: number(find, "limit"), step: number(find, "keystep"),
			counted: find.Field("keynumidx") != nil, countAt: number(find, "keynumidx"), first: number(find, "firstkey"),
		}
		if spec.index <= 0 || spec.step <= 0 || entry.Field("flags").Has("incomplete") {
			return nil
		}
		specs = append(specs, spec)
	}
	return specs
}

// IsOption reports whether Redis takes arg for the option. It ignores letter
// case, and all that follows a zero byte.
func IsOption(arg []byte, option string) bool {
	n := len(option)
	return (len(arg) == n || len(arg) > n && arg[n] == 0) && strings.EqualFold(string(arg[:n]), option)
}

// appendKeys returns every argument that Redis could take for a key. If the keyword
// is repeated, that is all that follow: Redis reports the first STORE and obeys the last.
func (s *keySpec) appendKeys(keys, args [][]byte) [][]byte {
	first := s.index
	if s.step <= 0 || first >= len(args) {
		return keys
	}
	if s.keyword != "" {
		isKeyword := func(arg []byte) bool { return IsOption(arg, s.keyword) }
		at := slices.IndexFunc(args[first:], isKeyword)
		if at < 0 {
			return keys
		}
		first += at + 1
		if slices.ContainsFunc(args[first:], isKeyword) {
			return append(keys, args[first:]...)
		}
	}
	last := first + s.last
	switch {
	case s.counted && first+s.countAt < len(args):
		count, _ := resp.ParseInt(args[first+s.countAt]) // Redis refuses a bad one
		first += s.first
		last = first + int(min(max(count, 0), int64(len(args))))*s.step - 1
	case s.last < 0:
		last = first + (len(args)-first)/max(s.limit, 1) + s.last
	}
	for i := first; i <= last && i < len(args); i += s.step {
		keys = append(keys, args[i])
	}
	return keys
}

// AppendKeys appends the keys among args to keys, asking Redis if it must.
func (u *Upstream) AppendKeys(keys [][]byte, cmd *Command, args [][]byte) ([][]byte, error) {
	if cmd.movable && cmd.specs != nil {
		for i := range cmd.specs {
			keys = cmd.specs[i].appendKeys(keys, args)
		}
		return keys, nil
	}
	if cmd.movable {
		var b Batch
		b.Add(append(Args("COMMAND", "GETKEYS"), args...))
		u.Do(0, Target{DB: u.Home()}, &b)
		switch reply, err := b.Reply(0); {
		case err != nil:
			return nil, err
		case !reply.IsError():
			for _, key := range reply.Elements() {
				keys = append(keys, key.Text())
			}
			return keys, nil
		case !bytes.HasPrefix(reply.Text(), []byte("ERR ")): // an ERR is about the arguments, so the command fails too
			return nil, fmt.Errorf("%w: it answers COMMAND GETKEYS with %s", ErrNotSent, reply.Text())
		}
	}
	return cmd.fixed.appendKeys(keys, args), nil
}
