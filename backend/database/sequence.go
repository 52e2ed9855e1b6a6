package database

import "math/big"

// A Sequence is the state of a column's generator.
type Sequence struct {
	Last       *big.Int // the id before the next one that it gives
	Descending bool
}

// Within reports whether id is a number that is at most lead ahead of the sequence.
func (s Sequence) Within(id string, lead int64) bool {
	const bits = 128 // exact for the difference of any two 64-bit ids
	ahead, _, err := big.ParseFloat(id, 10, bits, big.ToNearestEven)
	if err != nil {
		return false
	}
	ahead.Sub(ahead, new(big.Float).SetInt(s.Last))
	if s.Descending {
		ahead.Neg(ahead)
	}
	return ahead.Cmp(new(big.Float).SetInt64(lead)) <= 0
}
