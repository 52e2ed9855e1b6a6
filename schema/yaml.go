package schema

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"sort"
	"strings"

	"go.yaml.in/yaml/v3"
)

// literalTag marks a value that is not from the file, so ${VAR} in it is text.
const literalTag = "literal"

// A pair is one "name: value" of a block.
type pair struct{ name, value *yaml.Node }

func resolve(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func isNull(n *yaml.Node) bool { return n.ShortTag() == "!!null" }

// pairs lists a block's settings, those merged in with << included, each once.
// seen stops a block that merges itself.
func (r *report) pairs(block *yaml.Node, seen map[*yaml.Node]bool) []pair {
	block = resolve(block)
	if seen[block] {
		return nil
	}
	seen[block] = true
	if block.Kind != yaml.MappingNode {
		r.add(block.Line, "<< merges blocks of settings only; point it at one, as in <<: *defaults")
		return nil
	}
	var own, merged []pair
	at := lines{}
	for i := 0; i < len(block.Content); i += 2 {
		name := resolve(block.Content[i])
		value := resolve(block.Content[i+1])
		switch {
		case name.ShortTag() == "!!merge" && value.Kind == yaml.SequenceNode:
			for _, item := range value.Content {
				merged = append(merged, r.pairs(item, seen)...)
			}
		case name.ShortTag() == "!!merge":
			merged = append(merged, r.pairs(value, seen)...)
		case at[name.Value] != 0:
			r.add(name.Line, "%q is already set on line %d; remove one, or begin a new mapping with a dash", name.Value, at[name.Value])
		default:
			at[name.Value] = name.Line
			own = append(own, pair{name, value})
		}
	}
	for _, p := range merged {
		if at[p.name.Value] == 0 {
			at[p.name.Value] = p.name.Line
			own = append(own, p)
		}
	}
	return own
}

// parseNode parses a single value. Variables are expanded here, after YAML has
// been parsed, so that their content cannot change the file's structure.
func parseNode[V any](n *yaml.Node, parse func(string) (V, error)) (v V, err error) {
	switch {
	case n.Kind == yaml.MappingNode && n.Style == yaml.FlowStyle:
		return v, errors.New(`YAML takes text that begins with { for a block; put it in quotes, as in "{id}"`)
	case n.Kind != yaml.ScalarNode:
		return v, errors.New("takes a single value, not a list or a block; write it on the same line")
	case isNull(n) || strings.TrimSpace(n.Value) == "":
		return v, errors.New("has no value; give it one or remove it")
	}
	text := n.Value
	if n.Tag != literalTag {
		if text, err = expand(text); err != nil {
			return v, err
		}
	}
	text = strings.TrimSpace(text)
	if text == "" {
		return v, fmt.Errorf("%s is empty; give the variable a value", strings.TrimSpace(n.Value))
	}
	return parse(text)
}

var variable = regexp.MustCompile(`\$(\$?)\{\s*([A-Za-z_]\w*)\s*(:-[^}]*)?\}`)

// expand replaces ${VAR} and ${VAR:-default}. $${VAR} is the text ${VAR}, and
// any other $ is itself.
func expand(text string) (string, error) {
	var unset []string
	text = variable.ReplaceAllStringFunc(text, func(ref string) string {
		m := variable.FindStringSubmatch(ref)
		escaped, name, fallback := m[1] != "", m[2], m[3]
		value, ok := os.LookupEnv(name)
		switch {
		case escaped:
			return ref[1:]
		case value == "" && fallback != "":
			return fallback[len(":-"):]
		case !ok:
			unset = append(unset, name)
		}
		return value
	})
	if unset != nil {
		return "", fmt.Errorf("the environment has no %s; export it, or write the value here", strings.Join(unset, " and no "))
	}
	return text, nil
}

// documents parses data, leaving out empty documents.
func documents(data []byte) (docs []*yaml.Node, err error) {
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var doc yaml.Node
		switch err := decoder.Decode(&doc); {
		case errors.Is(err, io.EOF):
			return docs, nil
		case err != nil:
			return nil, err
		case !isNull(doc.Content[0]):
			docs = append(docs, &doc)
		}
	}
}

var parserPrefix = regexp.MustCompile(`^yaml: (line \d+: )?`)

// addSyntax reports an error of the YAML parser, with its usual remedy.
func (r *report) addSyntax(data []byte, err error) {
	// The parser names the line before the enclosing block, or none. The fault is
	// where the shortest beginning of the file that fails the same way ends.
	newline := []byte("\n")
	all := bytes.Split(data, newline)
	line := 1 + sort.Search(len(all)-1, func(i int) bool {
		_, partial := documents(bytes.Join(all[:i+1], newline))
		return partial != nil && partial.Error() == err.Error()
	})
	cause := parserPrefix.ReplaceAllString(err.Error(), "")
	fix := `check the indentation, put a space after each "name:", and put key patterns in double quotes`
	switch {
	case strings.HasPrefix(cause, "unknown anchor"): // its name may be a password
		cause = "unknown anchor"
		fix = "put a value that begins with * in quotes"
	case strings.Contains(cause, "UTF-") || strings.Contains(cause, "Unicode") || strings.Contains(cause, "control characters"):
		fix = "save the file as UTF-8"
	case strings.Contains(cause, "tab") || strings.Contains(cause, "cannot start any token"):
		fix = "indent with spaces, not tabs, remove any ``` line, and put a value that begins with a symbol in quotes"
	}
	if before, _, ok := bytes.Cut(data, []byte("\u00a0")); ok {
		fix += fmt.Sprintf("; line %d has a no-break space, which YAML does not take for a space", 1+bytes.Count(before, newline))
	}
	r.add(line, "not valid YAML: %s; %s", cause, fix)
}
