package cache

import (
	"encoding/binary"
	"strings"
	"time"
)

// valueFormat is part of every shape, so that no proxy reads another format.
const valueFormat = "2"

// The places in a stored value; lua/prelude.lua lists its parts.
const (
	shapeLen = 12
	timesAt  = 1 + tokenLen + shapeLen
	valueAt  = timesAt + timeLen + 8
)

// pinLife bounds the local copy of a pinned row, which notices normally end first.
const pinLife = time.Second

// A codec reads and writes the values of one table on one shard. The zero codec
// reads only pins.
type codec struct {
	header string
	clock  *redisClock
}

func newCodec(generation string, t *Table, clock *redisClock) codec {
	return codec{valueHeader(generation, t), clock}
}

func valueHeader(generation string, t *Table) string { return "V" + generation + t.shape }

// encode returns what to store for e, and for how many milliseconds.
func (c codec) encode(e *Entry) (string, int64) {
	if e.Life == 0 {
		return "", 0
	}
	life := binary.BigEndian.AppendUint64(make([]byte, 0, 8), uint64(e.Life))
	return c.header + c.clock.encode(e.loaded) + string(life) + e.Value, (e.Life + e.Source.staleFor).Milliseconds()
}

// decode answers e if stored is a pin, or a value that may be served.
func (c codec) decode(stored string, e *Entry) {
	s, at := e.Source, now()
	e.Stored, e.Pin = stored, pinIn(stored)
	if e.Pin != "" {
		if value, whole := s.table.Unpin(e.Pin); whole {
			e.Value, e.Life, e.state = value, pinLife, found
			e.loaded, e.expires = at, at+pinLife
		}
		return
	}
	if c.header == "" || !strings.HasPrefix(stored, c.header) || len(stored) < valueAt {
		return
	}
	e.loaded = c.clock.decode(stored[timesAt:][:timeLen])
	e.Life = time.Duration(binary.BigEndian.Uint64([]byte(stored[timesAt+timeLen : valueAt])))
	e.expires = min(e.loaded+e.Life, s.goodUntil(e.loaded, e.anyAgeUntil))
	if at >= e.expires+s.staleFor {
		e.state, e.overdueAge = overdue, at-e.loaded
		return
	}
	e.Value, e.state = stored[valueAt:], found
}
