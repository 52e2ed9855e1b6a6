package passthrough

import (
	"slices"
	"strconv"
	"time"
)

// Blocks reports whether a call needs a link of its own, and how long Redis may
// hold it, with 0 for no limit.
func (cmd *Command) Blocks(args [][]byte) (patience time.Duration, blocks bool) {
	timeout, unit := args[len(args)-1], time.Second
	switch cmd.Name {
	case "script|kill", "function|kill", "function|stats": // they must overtake a running script
		return time.Second, true
	case "wait", "waitaof":
		unit = time.Millisecond
	case "blmpop", "bzmpop":
		timeout = args[1]
	case "xread", "xreadgroup":
		isBlock := func(arg []byte) bool { return IsOption(arg, "block") }
		at := slices.IndexFunc(args[:len(args)-1], isBlock)
		if at < 0 {
			return 0, false
		} else if slices.ContainsFunc(args[at+1:], isBlock) {
			return 0, true // one of them is a name
		}
		timeout, unit = args[at+1], time.Millisecond
	default:
		if !cmd.blocking {
			return 0, false
		}
	}
	if n, _ := strconv.ParseFloat(string(timeout), 64); 0 < n && n < 1e9 {
		patience = time.Duration(n * float64(unit))
	}
	return patience, true
}
