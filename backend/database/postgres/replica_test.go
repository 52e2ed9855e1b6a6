package postgres

import "testing"

func TestRecordEnd(t *testing.T) {
	const page, segment = 8192, 16 << 20
	for lsn, want := range map[uint64]uint64{
		segment + 40: segment, segment + page + 24: segment + page,
		segment + page + 40: segment + page + 40, segment + 64: segment + 64, segment: segment,
	} {
		if got := recordEnd(lsn, page, segment); got != want {
			t.Errorf("%d: got %d, want %d", lsn, got, want)
		}
	}
}
