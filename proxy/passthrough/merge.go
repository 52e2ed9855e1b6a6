package passthrough

import (
	"hash/crc32"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/redcon"
)

// A merger makes the reply of a plain server from those of a command's parts,
// none of which is an error.
type merger func([]Reply) Reply

func aggregate(kind byte, elements ...Reply) Reply {
	reply := redcon.AppendArray(nil, len(elements))
	reply[0] = kind
	for _, e := range elements {
		reply = append(reply, e...)
	}
	return reply
}

func first(replies []Reply) Reply { return replies[0] }

func sum(replies []Reply) Reply {
	var n int64
	for _, reply := range replies {
		n += reply.Int()
	}
	return redcon.AppendInt(nil, n)
}

func allElements(replies []Reply) (all []Reply) {
	for _, reply := range replies {
		all = append(all, reply.Elements()...)
	}
	return all
}

func concatenate(replies []Reply) Reply { return aggregate('*', allElements(replies)...) }

func union(replies []Reply) Reply {
	seen := map[string]bool{}
	return aggregate('*', slices.DeleteFunc(allElements(replies), func(e Reply) bool {
		repeated := seen[string(e)]
		seen[string(e)] = true
		return repeated
	})...)
}

func anyOne(replies []Reply) Reply {
	if found := slices.DeleteFunc(slices.Clone(replies), Reply.IsNull); len(found) > 0 {
		return found[rand.IntN(len(found))] //nolint:gosec // no secret
	}
	return replies[0]
}

// every is for arrays of 0 and 1.
func every(replies []Reply) Reply {
	return byPlace(replies, func(a, b Reply) Reply { return redcon.AppendInt(nil, a.Int()&b.Int()) })
}

// sumByName is for names and counts in turn.
func sumByName(replies []Reply) Reply {
	return byPlace(replies, func(a, b Reply) Reply { return sum([]Reply{a, b}) })
}

// byPlace joins the integers of replies that have one shape.
func byPlace(replies []Reply, join func(a, b Reply) Reply) Reply {
	header, _ := replies[0].cutLine()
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
	place, own := cursor%(1<<placeBits), cursor>>(placeBits+checksumBits)
	if cursor>>placeBits%(1<<checksumBits) != checksum || place >= uint64(len(masters)) {
		place, own = 0, 0
	}
	args = slices.Clone(args)
	args[1] = strconv.AppendUint(nil, own, 10)
	return plan{parts: []part{onMaster(masters[place], args)}, merge: func(replies []Reply) Reply {
		page := replies[0].Elements()
		next, _ := strconv.ParseUint(string(page[0].Text()), 10, 64)
		if next == 0 {
			place++
		}
		if place < uint64(len(masters)) {
			next = (next<<checksumBits|checksum)<<placeBits | place
		}
		return aggregate('*', redcon.AppendBulkString(nil, strconv.FormatUint(next, 10)), page[1])
	}}
}
