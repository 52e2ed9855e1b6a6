package schema

import (
	"strings"
	"testing"
)

func TestForesee(t *testing.T) {
	const unforeseen = "only the database"
	for _, c := range []struct {
		kind          Kind
		sql, in, want string
	}{
		{Decimal, "numeric(8,2)", "3.5", "3.50"}, {Decimal, "decimal(8,2)", "-1.005", "-1.01"}, {Decimal, "numeric(3,2)", "9.999", "1 digits before"},
		{Decimal, "numeric", "1.50", "1.50"}, {Decimal, "numeric", "1e3", unforeseen}, {Decimal, "numeric(8,2)", "NaN", unforeseen},
		{Text, "character varying(2)", "éé", "éé"}, {Text, "varchar(2)", "abc", "at most 2"}, {Text, "character(3)", "a", unforeseen},
		{Text, "text", "a\x00", unforeseen}, {Bytes, "varbinary(1)", "é", "at most 1"},
		{Float, "real", "0.1000000001", "0.1"}, {Float, "double precision", "1e300", unforeseen},
		{Other, "date", "2024-02-29", "2024-02-29"}, {Other, "date", "2023-02-29", unforeseen}, {Other, "mood", "happy", unforeseen},
	} {
		got, err := (&Column{Kind: c.kind, Type: c.sql}).Foresee(c.in)
		if err == nil && got != c.want || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%q in %s = %q, %v; want %q", c.in, c.sql, got, err, c.want)
		}
	}
}
