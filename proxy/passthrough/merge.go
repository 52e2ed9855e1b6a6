package passthrough

import (
	"bytes"
	"hash/crc32"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"

	"github.com/throughline/throughline/proxy/resp"
)

// A merger makes the reply of a plain server from those of a command's parts,
// none of which is an error.
type merger func([]resp.Reply) resp.Reply

func first(replies []resp.Reply) resp.Reply { return replies[0] }

func sum(replies []resp.Reply) resp.Reply {
	var n int64
	for _, reply := range replies {
		n += reply.Int()
	}
	return resp.IntOf(n)
}

func allElements(replies []resp.Reply) (all []resp.Reply) {
	for _, reply := range replies {
		all = append(all, reply.Elements()...)
	}
	return all
}

func concatenate(replies []resp.Reply) resp.Reply { return resp.ArrayOf(allElements(replies)...) }

func union(replies []resp.Reply) resp.Reply {
	seen := map[string]bool{}
	return resp.ArrayOf(slices.DeleteFunc(allElements(replies), func(e resp.Reply) bool {
		repeated := seen[string(e)]
		seen[string(e)] = true
		return repeated
	})...)
}

func anyOne(replies []resp.Reply) resp.Reply {
	if found := slices.DeleteFunc(slices.Clone(replies), resp.Reply.IsNull); len(found) > 0 {
		return found[rand.IntN(len(found))] //nolint:gosec // no secret
	}
	return replies[0]
}

// every is for arrays of 0 and 1.
func every(replies []resp.Reply) resp.Reply {
	return byPlace(replies, func(a, b resp.Reply) resp.Reply { return resp.IntOf(a.Int() & b.Int()) })
}

// sumByName is for names and counts in turn.
func sumByName(replies []resp.Reply) resp.Reply {
	return byPlace(replies, func(a, b resp.Reply) resp.Reply { return sum([]resp.Reply{a, b}) })
}

// byPlace joins the integers of replies that have one shape.
func byPlace(replies []resp.Reply, join func(a, b resp.Reply) resp.Reply) resp.Reply {
	header := replies[0][:bytes.IndexByte(replies[0], '\n')+1]
	joined := replies[0].Elements()
	for _, reply := range replies[1:] {
		for i, e := range reply.Elements() {
			if i < len(joined) && e[0] == ':' {
				joined[i] = join(joined[i], e)
			}
		}
	}
	return append(slices.Clone(header), slices.Concat(joined...)...)
}

// A cursor of SCAN holds, from its high bits down: a master's own cursor, a
// checksum of the list of masters, and that master's place in the list.
const placeBits, checksumBits = 10, 8

// planScan goes through the masters in turn. If they have changed it starts
// again, since SCAN may repeat keys but must not miss any.
func planScan(args [][]byte, masters []string) plan {
	cursor, err := strconv.ParseUint(string(args[1]), 10, 64)
	if err != nil {
		return plan{err: Refusal("ERR invalid cursor")}
	}
	checksum := uint64(crc32.ChecksumIEEE([]byte(strings.Join(masters, ",")))) % (1 << checksumBits)
	place := cursor % (1 << placeBits)
	own := cursor >> (placeBits + checksumBits)
	if cursor>>placeBits%(1<<checksumBits) != checksum || place >= uint64(len(masters)) {
		place, own = 0, 0
	}
	args = slices.Clone(args)
	args[1] = strconv.AppendUint(nil, own, 10)
	return plan{parts: []part{onMaster(masters[place], args)}, merge: func(replies []resp.Reply) resp.Reply {
		page := replies[0].Elements()
		next, _ := strconv.ParseUint(string(page[0].Text()), 10, 64)
		if next == 0 {
			place++
		}
		if place < uint64(len(masters)) {
			next = (next<<checksumBits|checksum)<<placeBits | place
		}
		return resp.ArrayOf(resp.BulkOf(strconv.FormatUint(next, 10)), page[1])
	}}
}
