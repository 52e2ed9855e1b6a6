package format

import (
	"reflect"
	"testing"

	"github.com/throughline/throughline/schema"
)

var sample = []Record{
	{7, 1, []Change{{Table: "s.t", Key: []Field{{Column: "id", Value: text("1")}}, Upsert: true, Fields: []Field{
		{Column: "n", Value: text("-1"), Relative: true, Bounds: schema.Bounds{Min: "0"}}, {Column: "v"},
	}}}},
	{7, 2, []Change{{Table: "s.t", Key: []Field{{Column: "id", Value: text("\xff")}}, Delete: true}}},
}

// Queued writes and dead letters outlive a release, so these bytes must stay readable.
const format1 = "\x021\x027\x021! \x04s.t\x00\x01\t\x03id\x021\x00\x01\x01\x10\x02n\x03-1\x01\x020\x01\x02v\x00\x00\x01\x01" +
	"\x12\x11\x04s.t\x01\x00\t\x03id\x02\xff\x00\x01\x01\x01"

const format2 = "\x022\x027\x021\"!\x04s.t\x00\x01\t\x03id\x021\x00\x01\x01\x10\x02n\x03-1\x01\x020\x01\x02v\x00\x00\x01\x01\x00" +
	"\x13\x12\x04s.t\x01\x00\t\x03id\x02\xff\x00\x01\x01\x01\x00"

func TestFormat(t *testing.T) {
	if got := Encode(sample); got != format2 {
		t.Errorf("encoded as %q", got)
	}
	for _, stored := range []string{format1, format2} {
		if got, err := Decode(stored); err != nil || !reflect.DeepEqual(got, sample) {
			t.Errorf("decoded as %v, %v", got, err)
		}
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(format1)
	f.Add(format2)
	f.Fuzz(func(t *testing.T, stored string) {
		records, err := Decode(stored)
		if err != nil {
			return
		}
		if again, err := Decode(Encode(records)); err != nil || !reflect.DeepEqual(again, records) {
			t.Errorf("%v came back as %v, %v", records, again, err)
		}
	})
}

func TestMerge(t *testing.T) {
	set := func(v string) Change { return Change{Upsert: true, Fields: []Field{{Column: "n", Value: text(v)}}} }
	add := func(v string) Change {
		return Change{Upsert: true, Fields: []Field{{Column: "n", Value: text(v), Relative: true}}}
	}
	for want, changes := range map[string][]Change{
		`write  : n+="0.75"`:                 {add("1"), add("-0.25")},
		`write  : n+="18446744073709551614"`: {add("9223372036854775807"), add("9223372036854775807")},
		`write  : n="6"`:                     {add("9"), set("5"), add("1")},
		`delete  `:                           {set("5"), {Delete: true}},
		`delete  ; write  : n+="2"`:          {set("5"), {Delete: true}, add("2")},
	} {
		merged, err := MergeInto(map[string]*Change{}, []Record{{Changes: changes}})
		if got := (Record{Changes: []Change{*merged[0]}}).String(); err != nil || got != want {
			t.Errorf("got %s, %v; want %s", got, err, want)
		}
	}
}
