package schema

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"
)

func TestCanonical(t *testing.T) {
	for _, tc := range []struct {
		column Column
		same   map[string]string
		bad    []string
	}{
		{Column{Kind: Int, Bits: 16}, map[string]string{"007": "7", "  +7\n  ": "7", "-32768": "-32768"}, []string{"", "32768", "1.0", "1_0", "0x1", "12ab"}},
		{Column{Kind: Int, Unsigned: true}, map[string]string{"018446744073709551615": "18446744073709551615", "-0": "0"}, []string{"-1", "++1", "18446744073709551616"}},
		{Column{Kind: Decimal}, map[string]string{"+3.50": "3.50", "nan": "NaN", "1e400": "1e400"}, []string{"", "3,5", "."}},
		{Column{Kind: Float}, map[string]string{"-inf": "-Infinity", "1e+15": "1e+15"}, []string{"1e400", "0x1p2"}},
		{Column{Kind: Bool}, map[string]string{"t": "true", "YES": "true", "0": "false", "off": "false"}, []string{"", "o", "2"}},
		{Column{Kind: UUID}, map[string]string{"{A0EEBC99-9c0b4ef8-bb6d6bb9-bd380a11}": token, token: token}, []string{"", token + "-", token[1:], "-" + token}},
		{Column{Kind: Time}, map[string]string{"2024-01-02T08:00:00.000010+08:00": "2024-01-02T00:00:00.00001Z", "infinity": "infinity"}, []string{"\xff"}},
		{Column{Kind: JSON}, map[string]string{`{"a": 1}`: `{"a": 1}`}, []string{"", "{"}},
		{Column{Kind: Text}, map[string]string{"": "", "  a\x00  ": "  a\x00  "}, []string{"\xff"}},
		{Column{Kind: Bytes}, map[string]string{"\xff": "\xff"}, nil},
	} {
		tc.column.Name = "price"
		for text, want := range tc.same {
			if got, err := tc.column.Canonical(text); got != want || err != nil {
				t.Errorf("%q: got %q, %v; want %q", text, got, err, want)
			}
		}
		for _, text := range tc.bad {
			if got, err := tc.column.Canonical(text); err == nil || !strings.Contains(err.Error(), `"price"`) {
				t.Errorf("%q: got %q, %v", text, got, err)
			}
		}
	}
}

// everyKind has a nullable column of each Kind, named a, b, c and so on.
func everyKind() *Mapping {
	m := &Mapping{Pattern: "all:{a}"}
	for kind := range Other + 1 {
		m.Columns = append(m.Columns, &Column{Name: string(rune('a' + kind)), Pos: int(kind), Kind: kind, Nullable: true})
	}
	return m
}

func TestAppendJSON(t *testing.T) {
	m := everyKind()
	m.Columns[0], m.Columns[1] = m.Columns[1], m.Columns[0]
	row := rowOf("<é\"\n", "9007199254740993", "3.50", "NaN", "true", strings.Repeat("\xff", 36), `{"x": [1]}`, "infinity", token) + NewRow(Null)
	want := `{"b":9007199254740993,"a":"<é\"\n","c":3.50,"d":"NaN","e":true,"f":"` + strings.Repeat("/", 48) +
		`","g":{"x": [1]},"h":"infinity","i":"` + token + `","j":null}`
	if got := m.AppendJSON(nil, row); string(got) != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	// Checking a JSON column uses a sync.Pool, which the race detector empties.
	m.Columns = slices.Delete(m.Columns, int(JSON), int(JSON)+1)
	buf := make([]byte, 0, 2*len(want))
	if n := testing.AllocsPerRun(100, func() { m.AppendJSON(buf, row) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func TestParseJSONRefusals(t *testing.T) {
	for data, want := range map[string]string{
		``: "must be a JSON object", `[]`: "must be a JSON object", `{"a":1`: "must be a JSON object", `{"a":}`: "must be a JSON object",
		`{} {}`:            "text follows",
		`{"z":1}`:          `unknown field "z": the columns of all:{a} are a, b,`,
		`{"a":1,"a":2}`:    `"a" is given twice`,
		`{"a":[]}`:         `column "a"`,
		`{"a":"\ud800"}`:   `column "a"`,
		"{\"a\":\"\xff\"}": `column "a"`,
		`{"f":"no!"}`:      `column "f"`,
	} {
		if _, err := everyKind().ParseJSON([]byte(data)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", data, err, want)
		}
	}
}

func TestJSONNullInNotNullColumn(t *testing.T) {
	m := &Mapping{Columns: []*Column{{Name: "doc", Kind: JSON}}}
	if fields, err := m.ParseJSON(m.AppendJSON(nil, rowOf("null"))); err != nil || fields[0].Value != ValueOf("null") {
		t.Errorf("got %v, %v", fields, err)
	}
}

func TestJSONRoundTrip(t *testing.T) {
	m := everyKind()
	numbers := rapid.StringMatching(`-?(0|[1-9][0-9]{0,30})(\.[0-9]{1,30})?(e[+-][0-9]{2})?|NaN|-?Infinity`)
	texts := map[Kind]*rapid.Generator[string]{
		Int: numbers, Decimal: numbers, Float: numbers,
		Bool:  rapid.SampledFrom([]string{"true", "false"}),
		Bytes: rapid.Map(rapid.SliceOf(rapid.Byte()), func(b []byte) string { return string(b) }),
		JSON:  rapid.SampledFrom([]string{`{"a": 1, "a": null}`, `[1.10, 1e999]`, `"\ud800"`, `""`, `false`}),
	}
	rapid.Check(t, func(t *rapid.T) {
		var want []Field
		var values []Value
		for _, c := range m.Columns {
			text, v := texts[c.Kind], Null
			if text == nil {
				text = rapid.String()
			}
			if rapid.Bool().Draw(t, "valid") {
				v = ValueOf(text.Draw(t, c.Name))
			}
			want = append(want, Field{Column: c, Value: v})
			values = append(values, v)
		}
		data := m.AppendJSON(nil, NewRow(values...))
		if got, err := m.ParseJSON(data); err != nil || !slices.Equal(got, want) {
			t.Fatalf("%s: got %v, %v", data, got, err)
		}
	})
}

// FuzzValue puts one text in columns of every kind, as SQLite allows.
func FuzzValue(f *testing.F) {
	for _, text := range []string{"", "-", "007", "1.", "1.e5", "1e", "1e+", "-0.5E-3", "\"\xff\"", token, `{"a":1}`, "2024-01-02T08:00:00+08:00"} {
		f.Add(text)
	}
	m := everyKind()
	f.Fuzz(func(t *testing.T, text string) {
		data := m.AppendJSON(nil, rowOf(slices.Repeat([]string{text}, len(m.Columns))...))
		if _, err := m.ParseJSON(data); err != nil || !json.Valid(data) || !utf8.Valid(data) {
			t.Errorf("%s: %v", data, err)
		}
		if _, err := m.ParseJSON([]byte(text)); err == nil && !json.Valid([]byte(text)) {
			t.Error("took invalid JSON")
		}
		for _, c := range m.Columns {
			canonical, err := c.Canonical(text)
			key, keyErr := c.appendKey(nil, []byte(text))
			if (err == nil) != (keyErr == nil) || err == nil && Row(key) != rowOf(canonical) {
				t.Errorf("kind %d: %q, %v as a value but %q, %v as a key", c.Kind, canonical, err, key, keyErr)
			}
			if again, _ := c.Canonical(canonical); err == nil && again != canonical {
				t.Errorf("kind %d: %q became %q", c.Kind, canonical, again)
			}
		}
	})
}

func FuzzRow(f *testing.F) {
	f.Add(string(NewRow(ValueOf(""), Null, ValueOf(strings.Repeat("x", 200)))))
	f.Add("\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01")
	f.Add("\x05a")
	f.Fuzz(func(t *testing.T, data string) {
		values := Row(data).AppendValues(nil)
		if again := NewRow(values...).AppendValues(nil); !slices.Equal(again, values) {
			t.Errorf("%v became %v", values, again)
		}
		if n := len(values); Row(data).At(n) != Null || n > 0 && Row(data).At(n-1) != values[n-1] {
			t.Errorf("At disagrees with %v", values)
		}
	})
}
