package database

import (
	"slices"
	"strings"
	"testing"
)

var scanned = []struct {
	dialect     Dialect
	query, want string // the parameters, or a part of the error
}{
	{Postgres, `SELECT :a::int, x::text, b[1: n], b[1:2], j ? 'k', :é_1;  -- :c`, "a é_1"},
	{Postgres, `SELECT ':a', 'x'':a', '\', :b, E'\':a', ":a", $$:a$$, $t$ $$ :a $t$, a$b$ + :c`, "b c"},
	{Postgres, "/* /* :a */ :a */ :b --:a\n#:c", "b c"},
	{Postgres, `SELECT date'\', :a`, "a"},
	{Postgres, `SELECT $1`, "error: has no name"},
	{Postgres, `SELECT $x$ :a`, "error: has no end"},
	{Postgres, `SELECT /* /* */`, "error: has no end"},
	{MySQL, "SELECT '\\':a', \"\\\":a\", `:a`, 1--:b # :a\n, /* /* */ :c -- :a\n:d --\n:e, @v:=1", "b c d e"},
	{MySQL, `SELECT '\'`, "error: has no end"},
	{MySQL, `SELECT ?`, "error: has no name"},
	{SQLite, "SELECT [:a], '\\', :b, `:a`, '$.a' --:a", "b"},
	{SQLite, `SELECT ';'; /* end */ ;`, ""},
	{SQLite, `SELECT 1; 'x'`, "error: more than one statement"},
}

func TestParametersAreFoundOutsideQuotesAndComments(t *testing.T) {
	for _, c := range scanned {
		got, err := c.dialect.parse(c.query)
		if cause, fails := strings.CutPrefix(c.want, "error: "); fails != (err != nil) ||
			fails && !strings.Contains(err.Error(), cause) || !fails && strings.Join(got.names, " ") != c.want {
			t.Errorf("%s: got %q, %v; want %q", c.query, got.names, err, c.want)
		}
	}
}

func FuzzParameters(f *testing.F) {
	for _, c := range scanned {
		f.Add(uint8(c.dialect), c.query)
	}
	f.Fuzz(func(t *testing.T, dialect uint8, query string) {
		d := Dialect(dialect % 3)
		quoted := strings.ReplaceAll(query, "'", "''")
		if d == MySQL {
			quoted = strings.ReplaceAll(quoted, `\`, `\\`)
		}
		if got, err := d.parse("SELECT '" + quoted + "', :p"); err != nil || !slices.Equal(got.names, []string{"p"}) {
			t.Errorf("inside a string: %q, %v", got.names, err)
		}
		got, err := d.parse(query)
		if err != nil {
			return
		}
		joined := got.texts[0]
		for i, name := range got.names {
			joined += ":" + name + got.texts[i+1]
		}
		if rest, ok := strings.CutPrefix(query, joined); !ok || rest != "" && rest[0] != ';' {
			t.Errorf("the pieces make %q", joined)
		}
	})
}
