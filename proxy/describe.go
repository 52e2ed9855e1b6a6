package proxy

import (
	"slices"

	"github.com/throughline/throughline/proxy/passthrough"
)

// withRedis makes a subcommand of COMMAND cover the commands that pass through:
// Redis answers too, and merge adds what only the table knows. While Redis is
// away the table's answer stands.
func withRedis(own handler, merge func(c *call, ours, theirs passthrough.Reply) passthrough.Reply) handler {
	return func(c *call) error {
		start := len(c.Buf)
		if err := own(c); err != nil {
			c.Buf = c.Buf[:start]
			c.conn.server.writeError(c.Writer, err)
		}
		if c.conn.server.redis == nil {
			return nil
		}
		ours := passthrough.Reply(c.Buf[start:])
		switch theirs, err := c.conn.ask("", c.args, false); {
		case err != nil || theirs.IsError() && !ours.IsError():
		case ours.IsError() || merge == nil:
			c.Buf = append(c.Buf[:start], theirs...)
		default:
			c.Buf = append(c.Buf[:start], merge(c, ours, theirs)...)
		}
		return nil
	}
}

// mergeCounts counts CACHE, the one command that Redis lacks.
func mergeCounts(_ *call, _, theirs passthrough.Reply) passthrough.Reply {
	return intOf(theirs.Int() + 1)
}

func mergeInfo(c *call, ours, theirs passthrough.Reply) passthrough.Reply {
	if len(c.args) <= 2 {
		return arrayOf(union(ours, theirs, 1, func(e passthrough.Reply) []byte { return e.Elements()[0].Text() })...)
	}
	entries := theirs.Elements()
	for i, entry := range ours.Elements() {
		if entries[i].IsNull() {
			entries[i] = entry
		}
	}
	return arrayOf(entries...)
}

func mergeNames(_ *call, ours, theirs passthrough.Reply) passthrough.Reply {
	return arrayOf(union(ours, theirs, 1, passthrough.Reply.Text)...)
}

func mergeDocs(c *call, ours, theirs passthrough.Reply) passthrough.Reply {
	pairs, w := union(ours, theirs, 2, passthrough.Reply.Text), *c.Writer
	w.Buf = nil
	w.Map(len(pairs) / 2)
	return append(w.Buf, slices.Concat(pairs...)...)
}

// union returns their entries, and those of ours with other names. An entry is width elements.
func union(ours, theirs passthrough.Reply, width int, name func(passthrough.Reply) []byte) []passthrough.Reply {
	var all []passthrough.Reply
	seen := map[string]bool{}
	for entry := range slices.Chunk(append(theirs.Elements(), ours.Elements()...), width) {
		if key := string(name(entry[0])); !seen[key] {
			all, seen[key] = append(all, entry...), true
		}
	}
	return all
}
