package proxy

import (
	"bytes"
	"slices"
	"strings"
)

// help returns the handler that lists parent's subcommands.
func help(parent *command) handler {
	return func(c *call) error {
		c.Array(1 + 2*len(parent.subcommands))
		c.Status(parent.title() + " <subcommand> [<arg> [value] [opt] ...]. Subcommands are:")
		for _, sub := range parent.subcommands.sorted() {
			c.Status(strings.TrimPrefix(sub.title(), parent.title()+" "))
			c.Status("    " + sub.summary + ".")
		}
		return nil
	}
}

// namedCommands returns the commands that the arguments name, with nil for an
// unknown name, or all if there are no names.
func (c *call) namedCommands() []*command {
	index := c.conn.server.commands
	if len(c.args) <= 2 {
		return index.sorted()
	}
	var named []*command
	for _, arg := range c.args[2:] {
		name, sub, nested := bytes.Cut(arg, []byte("|"))
		cmd := index.find(name)
		if cmd != nil && nested {
			cmd = cmd.subcommands.find(sub)
		}
		named = append(named, cmd)
	}
	return named
}

func commandCount(c *call) error {
	c.Int(int64(len(c.conn.server.commands)))
	return nil
}

func commandInfo(c *call) error { return c.describeCommands(c.namedCommands()) }

func (c *call) describeCommands(commands []*command) error {
	return c.array(len(commands), func(i int) error {
		cmd := commands[i]
		if cmd == nil {
			c.Null()
			return nil
		}
		flags, categories := cmd.labels()
		c.Array(10)
		c.Strings(cmd.name)
		c.Int(int64(cmd.arity))
		c.statusSet(flags)
		c.Int(int64(cmd.keys.first))
		c.Int(int64(cmd.keys.last))
		c.Int(int64(cmd.keys.step))
		c.statusSet(categories)
		c.Set(0) // tips
		c.Set(0) // key specifications: the positions say it all
		return c.describeCommands(cmd.subcommands.sorted())
	})
}

// labels returns the command's flags and ACL categories in Redis's words.
func (cmd *command) labels() (flags, categories []string) {
	if cmd.flags&readonly != 0 {
		flags, categories = append(flags, "readonly"), append(categories, "@read")
	}
	if cmd.flags&write != 0 {
		flags, categories = append(flags, "write"), append(categories, "@write")
	}
	switch cmd.group {
	case "string", "hash", "list", "set", "sorted-set", "connection":
		categories = append(categories, "@"+strings.ReplaceAll(cmd.group, "-", ""))
	case "generic":
		categories = append(categories, "@keyspace")
	}
	if cmd.flags&fast != 0 {
		return append(flags, "fast"), append(categories, "@fast")
	}
	return flags, append(categories, "@slow")
}

func (c *call) statusSet(words []string) {
	c.Set(len(words))
	for _, word := range words {
		c.Status(word)
	}
}

func commandDocs(c *call) error {
	var known []*command
	for _, cmd := range c.namedCommands() {
		if cmd != nil && !slices.Contains(known, cmd) {
			known = append(known, cmd)
		}
	}
	c.documentCommands(known)
	return nil
}

func (c *call) documentCommands(commands []*command) {
	c.Map(len(commands))
	for _, cmd := range commands {
		c.Strings(cmd.name)
		c.Map(2 + min(len(cmd.subcommands), 1))
		c.Strings("summary", cmd.summary, "group", cmd.group)
		if len(cmd.subcommands) > 0 {
			c.Strings("subcommands")
			c.documentCommands(cmd.subcommands.sorted())
		}
	}
}

func commandList(c *call) error {
	commands := c.conn.server.commands.withSubcommands()
	switch filter := c.args[2:]; {
	case len(filter) == 0:
	case len(filter) != 3 || !is(filter[0], "filterby"):
		return errSyntax
	case is(filter[1], "pattern"):
		commands = slices.DeleteFunc(commands, func(cmd *command) bool { return !matches(filter[2], cmd.name) })
	case is(filter[1], "aclcat"):
		commands = slices.DeleteFunc(commands, func(cmd *command) bool {
			_, categories := cmd.labels()
			return !slices.ContainsFunc(categories, func(name string) bool { return is(filter[2], name[1:]) })
		})
	case is(filter[1], "module"):
		commands = nil
	default:
		return errSyntax
	}
	c.Array(len(commands))
	for _, cmd := range commands {
		c.Strings(cmd.name)
	}
	return nil
}

func commandGetKeys(c *call) error {
	args := c.args[2:]
	cmd, err := c.conn.server.commands.resolve(args)
	switch {
	case cmd == nil:
		return errGetKeysCommand
	case cmd.keys.first == 0:
		return errGetKeysNone
	case err != nil:
		return errGetKeysArity
	}
	keys := slices.Collect(cmd.keys.of(args))
	c.Array(len(keys))
	for _, key := range keys {
		c.Bytes(key)
	}
	return nil
}
