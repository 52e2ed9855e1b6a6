package postgres

import (
	"context"
	"database/sql"
	"fmt"
	"math/big"
)

// A sequence generates a column's ids.
type sequence struct {
	OID                        uint32
	Increment, Min, Max, Cache int64
}

// advanceSQL moves the sequence past the ids in an array parameter.
//
// setval could undo the nextvals that others call between the look and the
// move. So short distances are covered by nextval, and setval is kept for those
// that nobody covers in that instant, save another proxy, which the lock stops.
func (s *sequence) advanceSQL(param int) string {
	furthest, short := "max", 1000
	if s.Increment < 0 {
		furthest = "min"
	}
	if s.Cache > 1 {
		short = 0 // nextval would draw on this session's cache
	}
	return fmt.Sprintf(`(SELECT 0 * count(CASE WHEN steps <= 0 THEN 0
	WHEN steps <= %[3]d THEN (SELECT max(nextval(%[1]d::oid)) FROM generate_series(1, steps::int))
	ELSE (SELECT setval(%[1]d::oid, id::int8) FROM pg_advisory_xact_lock(1259, %[1]d::oid::int4) WHERE (id - pg_sequence_last_value(%[1]d::oid)) / %[2]d > 0) END)
FROM (SELECT id, ceil((id - coalesce(pg_sequence_last_value(%[1]d::oid), nextval(%[1]d::oid))) / %[2]d) steps
	FROM (SELECT %[4]s(v::numeric) id FROM unnest($%[5]d::text[]) v WHERE v::numeric BETWEEN %[6]d AND %[7]d) ids
	WHERE id IS NOT NULL OFFSET 0) distance)`, s.OID, s.Increment, short, furthest, param, s.Min, s.Max)
}

const sequenceSQL = `SELECT pg_sequence_last_value(seqrelid) AS drawn, seqstart AS next,
	seqrelid::regclass::text AS name, has_sequence_privilege(seqrelid, 'SELECT') AS readable
FROM pg_sequence WHERE seqrelid = $1`

// last returns the id before the next one, and draws none.
func (s *sequence) last(ctx context.Context, c conn) (*big.Int, error) {
	var state struct {
		Drawn    sql.NullInt64
		Next     int64
		Name     string
		Readable bool
	}
	if err := c.GetContext(ctx, &state, sequenceSQL, s.OID); err != nil {
		return nil, err
	}
	if state.Drawn.Valid {
		return big.NewInt(state.Drawn.Int64), nil
	}
	// After a RESTART, only the sequence's own row tells where it will begin.
	if state.Readable {
		if err := c.GetContext(ctx, &state.Next, "SELECT last_value FROM "+state.Name); err != nil {
			return nil, err
		}
	}
	return new(big.Int).Sub(big.NewInt(state.Next), big.NewInt(s.Increment)), nil
}
