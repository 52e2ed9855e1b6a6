package resp

import (
	"bytes"
	"errors"
	"io"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/tidwall/redcon"

	"github.com/throughline/throughline/schema"
)

// readAll returns the commands in src, and the error that ends them, if not EOF.
func readAll(r *Reader, src io.Reader) (commands [][]string, err error) {
	for r.Fill(src) == nil {
		for {
			args, err := r.Next()
			if err != nil {
				return commands, err
			}
			if args == nil {
				break
			}
			var command []string
			for _, arg := range args {
				command = append(command, string(arg))
			}
			commands = append(commands, command)
		}
	}
	return commands, nil
}

func frame(args ...string) []byte {
	var w Writer
	w.Array(len(args))
	w.Strings(args...)
	return w.Buf
}

var framings = []struct {
	in   string
	want [][]string
	err  string
}{
	{"*2\r\n$3\r\nGET\r\n$0\r\n\r\nPING\r\n", [][]string{{"GET", ""}, {"PING"}}, ""},
	{"*0\r\n*-1\r\n\r\n \t\nPING\n", [][]string{{"PING"}}, ""},
	{`a  "b \x41\n\"" 'c\'\n' d"e" ""` + "\r\n", [][]string{{"a", "b A\n\"", `c'\n`, "de", ""}}, ""},
	{"$4 PING\r\n", [][]string{{"$4", "PING"}}, ""},
	{"*2\r\n$3\r\nGET\r\n", nil, ""},
	{"a \"b\r\n", nil, "unbalanced quotes"},
	{"a \"b\"c\r\n", nil, "unbalanced quotes"},
	{"PING\r\n*x\r\nPING\r\n", [][]string{{"PING"}}, "invalid multibulk length"},
	{"*\n", nil, "invalid multibulk length"},
	{"*9223372036854775807\r\n", nil, "may have 1048576 arguments"},
	{"*" + strings.Repeat("1", 30), nil, "invalid multibulk length"},
	{"*1\r\n$9223372036854775807\r\n", nil, "may have 67108864 bytes"},
	{"*1\r\n$-2\r\n", nil, "invalid bulk length"},
	{"*1\r\n$1\r\nabc", nil, "invalid bulk length"},
	{"*1\r\n:1\r\n", nil, "expected '$', got ':'"},
	{strings.Repeat("a ", 64<<10) + "\r\n", nil, "too big inline request"},
	{"POST / HTTP/1.1\r\n\r\nSET a b\r\n", nil, "HTTP"},
	{"PUT / HTTP/1.1\r\nhost: a\r\n\r\nSET a b\r\n", [][]string{{"PUT", "/", "HTTP/1.1"}}, "HTTP"},
}

func TestFraming(t *testing.T) {
	for _, f := range framings {
		for _, src := range []io.Reader{strings.NewReader(f.in), iotest.OneByteReader(strings.NewReader(f.in))} {
			got, err := readAll(NewReader(schema.DefaultLimits()), src)
			if !reflect.DeepEqual(got, f.want) || (err == nil) != (f.err == "") || err != nil && !strings.Contains(err.Error(), f.err) {
				t.Errorf("%.60q: got %q, %v; want %q, %s", f.in, got, err, f.want, f.err)
			}
		}
	}
}

func TestRequestLimitCoversAllArguments(t *testing.T) {
	in := frame("MSET", "a", strings.Repeat("x", 9000), "b", strings.Repeat("y", 9000))
	for limit, fits := range map[int]bool{len(in): true, len(in) - 1: false} {
		got, err := readAll(NewReader(schema.Limits{Request: limit, Arguments: 5}), bytes.NewReader(in))
		if (err == nil) != fits || (len(got) == 1) != fits {
			t.Errorf("%d bytes under a limit of %d: %d commands, %v", len(in), limit, len(got), err)
		}
	}
}

func TestBufferFollowsTheBytes(t *testing.T) {
	r := NewReader(schema.DefaultLimits())
	if _, err := readAll(r, strings.NewReader("*1000000\r\n$60000000\r\nabc")); err != nil || cap(r.buf) != minBuffer || cap(r.args) != 0 {
		t.Errorf("an announcement took %d bytes and %d arguments: %v", cap(r.buf), cap(r.args), err)
	}
	// Rescanning this frame for each byte would take hours.
	args := slices.Repeat([]string{"abc"}, 200_000)
	r = NewReader(schema.DefaultLimits())
	got, err := readAll(r, iotest.OneByteReader(bytes.NewReader(frame(args...))))
	if err != nil || len(got) != 1 || !slices.Equal(got[0], args) {
		t.Fatalf("got %d commands, %v", len(got), err)
	}
	if cap(r.buf) > keptBuffer || cap(r.args) > keptArgs {
		t.Errorf("kept %d bytes and %d arguments after a big request", cap(r.buf), cap(r.args))
	}
}

func FuzzReader(f *testing.F) {
	for _, framing := range framings {
		f.Add([]byte(framing.in[:min(len(framing.in), 400)]))
	}
	limits := schema.Limits{Request: 200, Arguments: 8, Inline: 100}
	f.Fuzz(func(t *testing.T, in []byte) {
		whole, wholeErr := readAll(NewReader(limits), bytes.NewReader(in))
		split, splitErr := readAll(NewReader(limits), iotest.OneByteReader(bytes.NewReader(in)))
		if !reflect.DeepEqual(whole, split) || !errors.Is(wholeErr, splitErr) {
			t.Fatalf("at once: %q, %v; byte by byte: %q, %v", whole, wholeErr, split, splitErr)
		}
		if len(whole) > 0 && bytes.HasPrefix(in, frame(whole[0]...)) {
			_, args, _, _, err := redcon.ReadNextCommand(in, nil)
			if err != nil || !slices.EqualFunc(args, whole[0], func(a []byte, b string) bool { return string(a) == b }) {
				t.Fatalf("got %q; redcon reads %q, %v", whole[0], args, err)
			}
		}
		// Any bytes survive as an argument.
		got, err := readAll(NewReader(schema.DefaultLimits()), bytes.NewReader(frame("ECHO", string(in))))
		if err != nil || !reflect.DeepEqual(got, [][]string{{"ECHO", string(in)}}) {
			t.Fatalf("ECHO %q read as %q, %v", in, got, err)
		}
	})
}

func FuzzParseInt(f *testing.F) {
	for _, s := range []string{"", "-", "0", "-0", "01", "+1", " 1", "9223372036854775807", "9223372036854775808", "-9223372036854775808", "-9223372036854775809", "18446744073709551617"} {
		f.Add(s)
	}
	f.Fuzz(func(t *testing.T, s string) {
		want, err := strconv.ParseInt(s, 10, 64)
		strict := err == nil && strconv.FormatInt(want, 10) == s
		if got, ok := ParseInt(s); ok != strict || ok && got != want {
			t.Fatalf("ParseInt(%q) = %d, %v", s, got, ok)
		}
	})
}
