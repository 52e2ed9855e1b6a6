package proxy

import (
	"iter"
	"maps"
	"slices"
	"strings"
)

// A command is one entry of the command table.
type command struct {
	name        string // in lower case; "client|id" for a subcommand
	arity       int    // arguments, the name included; -n means at least n
	flags       flags
	keys        keySpec
	run         handler
	summary     string
	group       string
	subcommands commandIndex
}

type flags uint16

const (
	readonly   flags = 1 << iota // reads the rows of its keys
	write                        // changes the rows of its keys
	deletes                      // a write that on_delete can turn into an eviction
	fast                         // as Redis has it; only reported
	evicts                       // drops cached copies, which a read-only user may not
	watches                      // takes keys of both kinds, and neither reads nor changes them
	immediate                    // runs at once after MULTI too
	noMulti                      // is refused after MULTI
	repeatable                   // its reply follows from its arguments and its one row
)

// A keySpec gives the places of a command's keys. A negative last counts from
// the end; the zero keySpec means no keys.
type keySpec struct{ first, last, step int }

// of yields the keys among args.
func (k keySpec) of(args [][]byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		last := k.last
		if last < 0 {
			last += len(args)
		}
		for i := k.first; 0 < i && i <= last; i += k.step {
			if !yield(args[i]) {
				return
			}
		}
	}
}

func define(name string, arity int, f flags, keys keySpec, run handler, summary string) *command {
	return &command{name: name, arity: arity, flags: f, keys: keys, run: run, summary: summary}
}

// container defines a command with subcommands, and adds HELP to them. bare, if
// not nil, runs when no subcommand is given.
func container(name string, bare handler, summary string, subcommands ...*command) *command {
	cmd := define(name, -2, 0, keySpec{}, bare, summary)
	if bare != nil {
		cmd.arity = -1
	}
	cmd.subcommands = indexCommands(append(subcommands, define("help", 2, 0, keySpec{}, help(cmd), "Print this help")))
	for _, sub := range cmd.subcommands {
		sub.name = name + "|" + sub.name
	}
	return cmd
}

// accepts reports whether n arguments suit the command.
func (cmd *command) accepts(n int) bool {
	if k := cmd.keys; k.step > 1 && (n-k.first)%k.step != 0 {
		return false // a key lacks its value
	}
	return n == cmd.arity || cmd.arity < 0 && n >= -cmd.arity
}

// title is the name as a user types it: "CLIENT ID".
func (cmd *command) title() string { return title(cmd.name) }

// A commandIndex finds commands by their last word, in lower case.
type commandIndex map[string]*command

func indexCommands(commands []*command) commandIndex {
	index := commandIndex{}
	for _, cmd := range commands {
		index[cmd.name] = cmd
	}
	return index
}

// find looks up a name in any letter case, without allocating.
func (x commandIndex) find(name []byte) *command {
	var lower [24]byte
	if len(name) > len(lower) {
		return nil
	}
	for i, b := range name {
		if 'A' <= b && b <= 'Z' {
			b += 'a' - 'A'
		}
		lower[i] = b
	}
	return x[string(lower[:len(name)])]
}

// resolve returns the command or subcommand that args call. If only the number
// of arguments is wrong, it returns the command with the error.
func (x commandIndex) resolve(args [][]byte) (*command, error) {
	cmd := x.find(args[0])
	if cmd == nil {
		return nil, unknownCommandError(args)
	}
	if parent := cmd; parent.subcommands != nil && len(args) > 1 {
		if cmd = parent.subcommands.find(args[1]); cmd == nil {
			return nil, unknownSubcommandError(parent.name, args[1])
		}
	}
	if !cmd.accepts(len(args)) {
		return cmd, arityError(cmd)
	}
	return cmd, nil
}

func (x commandIndex) sorted() []*command {
	return slices.SortedFunc(maps.Values(x), func(a, b *command) int { return strings.Compare(a.name, b.name) })
}

// withSubcommands lists each command, followed by its subcommands.
func (x commandIndex) withSubcommands() []*command {
	var all []*command
	for _, cmd := range x.sorted() {
		all = append(append(all, cmd), cmd.subcommands.sorted()...)
	}
	return all
}

// is reports whether arg is the given option, in any letter case.
func is(arg []byte, option string) bool {
	return len(arg) == len(option) && strings.EqualFold(string(arg), option)
}
