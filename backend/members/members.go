// Package members is the format of a cached collection. Every tier holds the same
// bytes, and any member is found in them without decoding the others.
package members

import (
	"encoding/binary"
	"math"
	"sort"
)

// Format is the version of the encoding.
const Format = 1

// Members are a list in its order, a set in the order of its bytes, or a sorted
// set by score and then bytes. The empty string has none.
//
// A count comes first, then a fixed-size record for each member, then their texts.
// A record holds where its text ends. In a sorted set it goes on with the score,
// and with the place of the member that would be here in the order of bytes.
type Members string

const (
	headerSize = 5 // the count and the size of a record
	plainSize  = 4
	scoredSize = 16
)

func (m Members) uint32(at int) int { return int(binary.LittleEndian.Uint32([]byte(m[at : at+4]))) }

func (m Members) record(i int) int { return headerSize + i*int(m[headerSize-1]) }

// Len returns their number.
func (m Members) Len() int {
	if m == "" {
		return 0
	}
	return m.uint32(0)
}

// At returns the i'th member.
func (m Members) At(i int) string {
	texts := m[m.record(m.Len()):]
	start := 0
	if i > 0 {
		start = m.uint32(m.record(i - 1))
	}
	return string(texts[start:m.uint32(m.record(i))])
}

// Score returns the score of a sorted set's i'th member.
func (m Members) Score(i int) float64 {
	at := m.record(i) + 4
	return math.Float64frombits(binary.LittleEndian.Uint64([]byte(m[at : at+8])))
}

// Find returns the place of a member in a set or a sorted set.
func (m Members) Find(member []byte) (place int, found bool) {
	placeOf := func(rank int) int {
		if m[headerSize-1] == plainSize {
			return rank
		}
		return m.uint32(m.record(rank) + 12)
	}
	rank := sort.Search(m.Len(), func(rank int) bool { return m.At(placeOf(rank)) >= string(member) })
	if rank == m.Len() {
		return 0, false
	}
	return placeOf(rank), m.At(placeOf(rank)) == string(member)
}
