package schema

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

const (
	token = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
	keys  = head + `- {key: "{email...}", table: users}
- {key: "user:{id}", table: users}
- {key: "user:@{email}", table: users}
- {key: "user:{id}:name", table: users, value: name}
- {key: "token:{token}", table: users}
- {key: "cart:{product_id}:{{user_id}}", table: cart_items}
- {key: "file:{dir}:{path...}", table: files}
`
)

func TestMatch(t *testing.T) {
	s := mustLoad(t, keys)
	for _, tc := range []struct {
		key, pattern string
		id           Row // empty for an Err
	}{
		{"user:7", "user:{id}", rowOf("7")},
		{"user:007", "user:{id}", rowOf("7")},
		{"user: +7", "user:{id}", rowOf("7")},
		{"user:-0", "user:{id}", rowOf("0")},
		{"user:12ab", "user:{id}", ""},
		{"user:2147483648", "user:{id}", ""},
		{"user:@a", "user:@{email}", rowOf("a")},
		{"user:@\xff", "user:@{email}", ""},
		{"user:7:name", "user:{id}:name", rowOf("7")},
		{"user:", "{email...}", rowOf("user:")},
		{"user:7:", "{email...}", rowOf("user:7:")},
		{"token:A0EEBC999C0B4EF8BB6D6BB9BD380A11", "token:{token}", rowOf(token)},
		{"cart:2:{1}", "cart:{product_id}:{{user_id}}", rowOf("1", "2")},
		{"cart:x:{1}", "cart:{product_id}:{{user_id}}", ""},
		{"file:x:y:z", "file:{dir}:{path...}", rowOf("x", "y:z")},
	} {
		key, buf := s.Match([]byte(tc.key), []byte("kept"))
		if key.Mapping == nil || key.Mapping.Pattern != tc.pattern || Row(key.ID) != tc.id ||
			(key.Err != nil) != (tc.id == "") || string(buf) != "kept"+string(tc.id) {
			t.Errorf("%q: got %+v, buffer %q", tc.key, key, buf)
		}
	}
	for _, text := range []string{"", ReservedPrefix + "row"} {
		if key, _ := s.Match([]byte(text), nil); key.Mapping != nil {
			t.Errorf("%q matched %s", text, key.Mapping.Pattern)
		}
	}
}

func TestMatchDoesNotAllocate(t *testing.T) {
	s := mustLoad(t, keys)
	buf := make([]byte, 0, 200)
	for _, text := range []string{"user:7", "user:000000012345", "token:" + token, "cart:2:{1}", "file:x:" + strings.Repeat("y", 99), ""} {
		key := []byte(text)
		if n := testing.AllocsPerRun(100, func() { s.Match(key, buf) }); n != 0 {
			t.Errorf("%q: %v allocations", text, n)
		}
	}
}

func BenchmarkMatchAmong100(b *testing.B) {
	var file strings.Builder
	for i := range 100 {
		fmt.Fprintf(&file, "- {key: 'app:kind%d:{id}', table: users}\n", i)
	}
	s := mustLoad(b, head+file.String())
	key := []byte("app:kind77:123456")
	buf := make([]byte, 0, 64)
	b.ReportAllocs()
	for b.Loop() {
		s.Match(key, buf)
	}
}

// expression is an independent statement of what p matches.
func expression(p *pattern) *regexp.Regexp {
	var parts []string
	for _, s := range p.segments {
		wild := map[bool]string{false: "[^:]+", true: ".+"}[s.rest]
		if s.column == "" {
			wild = ""
		}
		parts = append(parts, regexp.QuoteMeta(s.prefix)+wild+regexp.QuoteMeta(s.suffix))
	}
	return regexp.MustCompile("(?s)^" + strings.Join(parts, ":") + "$")
}

func drawPattern(t *rapid.T) *pattern {
	forms := []string{"{%}", "{%...}", "a{%...}", "a{%}", "ab{%}", "{%}b", "a{%}b", "a", "ab", "abb", ""}
	parts := rapid.SliceOfN(rapid.SampledFrom(forms), 1, 2).Draw(t, "segments")
	for i := range parts {
		parts[i] = strings.ReplaceAll(parts[i], "%", fmt.Sprint("c", i))
	}
	p, err := parsePattern(strings.Join(parts, ":"))
	if err != nil {
		return drawPattern(t)
	}
	return p
}

// TestOverlap holds conflict and the tree against the sets of keys that the
// patterns match, among enough keys to tell all of drawPattern's apart.
func TestOverlap(t *testing.T) {
	words := []string{"", "x", "a", "ab", "abb", "ax", "abx", "xb", "axb", "abxb"}
	var all []string
	for _, a := range words {
		all = append(all, a)
		for _, b := range words {
			all = append(all, a+":"+b, a+":"+b+":x")
		}
	}
	rapid.Check(t, func(t *rapid.T) {
		p := drawPattern(t)
		q := drawPattern(t)
		inP := expression(p)
		inQ := expression(q)
		var shared []string
		var onlyP, onlyQ bool
		for _, key := range all {
			a := inP.MatchString(key)
			b := inQ.MatchString(key)
			onlyP = onlyP || a && !b
			onlyQ = onlyQ || b && !a
			if a && b {
				shared = append(shared, key)
			}
		}
		_, conflict := p.conflict(q)
		if want := shared != nil && onlyP == onlyQ; conflict != want {
			t.Fatalf("%s and %s: conflict is %v", p.text, q.text, conflict)
		}
		if conflict {
			return
		}
		var root node
		routeP := &route{}
		root.insert(p, routeP)
		root.insert(q, &route{})
		for _, key := range shared {
			if wonP := root.find([]byte(key)) == routeP; wonP != onlyQ {
				t.Fatalf("%s and %s: the wider one took %q", p.text, q.text, key)
			}
		}
	})
}

func FuzzPattern(f *testing.F) {
	f.Add("user:{id}:name", "user:1:name")
	f.Add("{a:{ x }}:b{y...}", "{a:1}:b::")
	f.Add("a{x}a", "aa")
	f.Fuzz(func(t *testing.T, text, key string) {
		p, err := parsePattern(strings.ToValidUTF8(strings.ReplaceAll(text, "\ufffd", ""), ""))
		if err != nil {
			return
		}
		matches := p.matches(key)
		if matches != expression(p).MatchString(key) {
			t.Fatalf("matches is %v", matches)
		}
		if !matches {
			return
		}
		var rebuilt []string
		for i, s := range p.segments {
			if s.column != "" {
				s.prefix += string((&part{shape: s.shape, segment: i}).of([]byte(key)))
			}
			rebuilt = append(rebuilt, s.prefix+s.suffix)
		}
		if strings.Join(rebuilt, ":") != key {
			t.Fatalf("the parts are %q", rebuilt)
		}
	})
}
