package memredis

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

type entry struct {
	id     streamID
	fields array
}

type streamID struct{ millis, sequence int64 }

func (id streamID) String() string { return fmt.Sprintf("%d-%d", id.millis, id.sequence) }

func (id streamID) compare(other streamID) int {
	return cmp.Or(cmp.Compare(id.millis, other.millis), cmp.Compare(id.sequence, other.sequence))
}

// parseBound reads one end of a range. inward is the step that leaves an ID out.
func parseBound(text string, inward int64) streamID {
	switch text {
	case "-":
		return streamID{}
	case "+":
		return streamID{millis: math.MaxInt64}
	}
	text, open := strings.CutPrefix(text, "(")
	var id streamID
	if _, err := fmt.Sscanf(text, "%d-%d", &id.millis, &id.sequence); err != nil {
		panic(unsupported([]string{text}))
	}
	if open {
		id.sequence += inward
	}
	return id
}

func (s *Server) xadd(args []string) reply {
	if args[1] != "*" {
		panic(unsupported(args))
	}
	old := s.find(args[0])
	added := entry{id: streamID{millis: s.now().UnixMilli()}}
	if added.id.compare(old.lastID) <= 0 {
		added.id = streamID{old.lastID.millis, old.lastID.sequence + 1}
	}
	for _, field := range args[2:] {
		added.fields = append(added.fields, bulk(field))
	}
	s.data[args[0]] = item{kind: stream, entries: append(slices.Clip(old.entries), added), lastID: added.id}
	return bulk(added.id.String())
}

func (s *Server) xlen(args []string) reply { return integer(len(s.find(args[0]).entries)) }

func (s *Server) xrange(args []string) reply {
	return listed(s.entriesWithin(args[0], args[1], args[2]), args[3:])
}

func (s *Server) xrevrange(args []string) reply {
	entries := s.entriesWithin(args[0], args[2], args[1])
	slices.Reverse(entries)
	return listed(entries, args[3:])
}

func (s *Server) entriesWithin(key, first, last string) []entry {
	from, to := parseBound(first, +1), parseBound(last, -1)
	return slices.DeleteFunc(slices.Clone(s.find(key).entries), func(e entry) bool {
		return e.id.compare(from) < 0 || e.id.compare(to) > 0
	})
}

// listed takes the option COUNT.
func listed(entries []entry, options []string) (list array) {
	if len(options) > 0 {
		count, err := strconv.Atoi(options[1])
		if err != nil {
			panic(unsupported(options))
		}
		entries = entries[:min(count, len(entries))]
	}
	for _, e := range entries {
		list = append(list, array{bulk(e.id.String()), e.fields})
	}
	return list
}

func (s *Server) xdel(args []string) reply {
	found := s.find(args[0])
	before := len(found.entries)
	if before > 0 { // unlike a sorted set, an empty stream stays
		found.entries = slices.DeleteFunc(slices.Clone(found.entries), func(e entry) bool { return slices.Contains(args[1:], e.id.String()) })
		s.data[args[0]] = found
	}
	return integer(before - len(found.entries))
}
