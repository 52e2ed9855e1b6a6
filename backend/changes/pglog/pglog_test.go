package pglog

import (
	"testing"

	"github.com/throughline/throughline/schema"
)

// The feed as a whole is tested in integration/feed.

func TestSnapshot(t *testing.T) {
	for _, c := range []struct {
		snapshot string
		xid      uint32
		sees     bool
	}{
		{"10:20:", 19, true}, {"10:20:", 20, false}, {"10:20:10,14", 14, false}, {"10:20:10,14", 13, true},
		// The low 32 bits wrap around.
		{"4294967290:4294967300:4294967290", 4294967291, true}, {"4294967290:4294967300:4294967290", 4294967290, false},
		{"4294967290:4294967300:4294967299", 3, false}, {"4294967301:4294967301:", 4, true}, {"4294967295:4294967295:", 3, false},
	} {
		if s, err := ParseSnapshot(c.snapshot); err != nil || s.Sees(c.xid) != c.sees {
			t.Errorf("%s sees %d: want %v; error %v", c.snapshot, c.xid, c.sees, err)
		}
	}
	if _, err := ParseSnapshot(""); err == nil {
		t.Error("an empty snapshot was accepted")
	}
}

func TestSpell(t *testing.T) {
	for _, c := range []struct {
		kind         schema.Kind
		output, want string // empty for a value that is left out
	}{
		{schema.Bool, "f", "false"}, {schema.Bytes, `\x00ff`, "\x00\xff"}, {schema.Decimal, "1.50", "1.50"},
		{schema.Time, "2024-02-03 04:05:06.5+00", "2024-02-03T04:05:06.5Z"}, {schema.Time, "2024-02-03 04:05:06", "2024-02-03T04:05:06Z"},
		{schema.Time, "0044-03-15 00:00:00 BC", ""}, {schema.Time, "infinity", ""}, {schema.Float, "1e+20", ""},
	} {
		if got, sure := spell(c.kind, c.output); got != c.want || sure != (c.want != "") {
			t.Errorf("spell(%q) = %q, %v; want %q", c.output, got, sure, c.want)
		}
	}
}
