package schema

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v3"
)

const jsonSchemaPath = "../mapping.schema.json"

func compileJSONSchema(t *testing.T) *jsonschema.Schema {
	t.Helper()
	compiled, err := jsonschema.NewCompiler().Compile(jsonSchemaPath)
	if err != nil {
		t.Fatal(err)
	}
	return compiled
}

func decodeYAML(t *testing.T, text string) (value any) {
	t.Helper()
	if err := yaml.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v:\n%s", err, text)
	}
	return value
}

// alternatives returns s with all that it may stand for: its branches and its items.
func alternatives(s *jsonschema.Schema) []*jsonschema.Schema {
	all := []*jsonschema.Schema{s}
	item, _ := s.Items.(*jsonschema.Schema)
	for _, inner := range append([]*jsonschema.Schema{s.Ref, item}, s.AnyOf...) {
		if inner != nil {
			all = append(all, alternatives(inner)...)
		}
	}
	return all
}

// objectsOf adds the blocks of settings in s, by their paths.
func objectsOf(s *jsonschema.Schema, path string, found map[string]*jsonschema.Schema) {
	for _, alternative := range alternatives(s) {
		for name, property := range alternative.Properties {
			found[path] = alternative
			objectsOf(property, path+"/"+name, found)
		}
	}
}

func TestJSONSchemaHasTheParsersSettings(t *testing.T) {
	objects := map[string]*jsonschema.Schema{}
	objectsOf(compileJSONSchema(t), "", objects)
	blocks := map[string]func(*testing.T, *jsonschema.Schema){
		"": agreesWith(fileSettings), "/broker": agreesWith(brokerSettings), "/audit": agreesWith(auditSettings),
		"/users": agreesWith(userSettings), "/tls": agreesWith(tlsSettings), "/limits": agreesWith(limitSettings),
		"/write_behind": agreesWith(writeBehindSettings), "/mappings": agreesWith(mappingSettings),
		"/mappings/expires": agreesWith(expiresSettings), "/mappings/preload": agreesWith(preloadSettings),
	}
	if got, want := slices.Sorted(maps.Keys(objects)), slices.Sorted(maps.Keys(blocks)); !slices.Equal(got, want) {
		t.Fatalf("the JSON Schema has the blocks %q, want %q", got, want)
	}
	for path, agrees := range blocks {
		t.Run(path, func(t *testing.T) { agrees(t, objects[path]) })
	}
	declared := 0
	sources, _ := filepath.Glob("*.go")
	for _, source := range sources {
		text, _ := os.ReadFile(source)
		declared += len(regexp.MustCompile(`(?m)^var \w+ = \[\]setting\[`).FindAll(text, -1))
	}
	if declared != len(blocks) {
		t.Errorf("the parser has %d tables of settings, and this test knows %d", declared, len(blocks))
	}
}

// scalarSamples are values in their usual spelling. None is out of any setting's range.
var scalarSamples = []string{
	"true", "7", "30s", "1.5 seconds", "64MB", "1.5MiB", "word", "off", `"127.0.0.1:80"`, `"a:{id}"`, `"sqlite:a.db"`,
	`"postgresql://h/d"`, `"mariadb://h/d"`, `"rediss+cluster://h"`, `"kafkas://h"`,
}

func agreesWith[T any](settings []setting[T]) func(*testing.T, *jsonschema.Schema) {
	return func(t *testing.T, object *jsonschema.Schema) {
		if got, want := slices.Sorted(maps.Keys(object.Properties)), slices.Sorted(slices.Values(settingNames(settings))); !slices.Equal(got, want) {
			t.Fatalf("the JSON Schema has %q, and the parser %q", got, want)
		}
		if object.AdditionalProperties != false {
			t.Error("the JSON Schema takes unknown settings")
		}
		for _, s := range settings {
			if want := s.required != "" && s.unless == "" && s.override == nil; slices.Contains(object.Required, s.name) != want {
				t.Errorf("%s: the parser requires it: %t", s.name, want)
			}
			agreeOn(t, s.name, object.Properties[s.name], func(text string) error {
				var document yaml.Node
				if err := yaml.Unmarshal([]byte(text), &document); err != nil {
					t.Fatal(err)
				}
				r := newReport("")
				if err := s.read(r, document.Content[0], new(T)); err != nil {
					return err
				}
				return r.err()
			})
		}
	}
}

func agreeOn(t *testing.T, name string, property *jsonschema.Schema, read func(string) error) {
	if property.Description == "" {
		t.Errorf("%s has no description", name)
	}
	var choices []string
	for _, alternative := range alternatives(property) {
		if alternative.Enum != nil {
			for _, value := range alternative.Enum.Values {
				choices = append(choices, fmt.Sprint(value))
			}
		}
	}
	if _, words, ok := strings.Cut(fmt.Sprint(read("nonsense")), "is not supported; use "); ok && words != strings.Join(slices.Compact(slices.Clone(choices)), " or ") {
		t.Errorf("%s: the parser takes %s, and the JSON Schema %q", name, words, choices)
	}
	if property.Default != nil {
		text, _ := json.Marshal(*property.Default)
		choices = append(choices, string(text))
	}
	for _, text := range slices.Concat(choices, scalarSamples) {
		parser := read(text)
		editor := property.Validate(decodeYAML(t, text))
		switch {
		case parser == nil && editor != nil, parser != nil && slices.Contains(choices, text):
			t.Errorf("%s: %s: the parser says %v, and the JSON Schema %v", name, text, parser, editor)
		case parser == nil && property.Validate("${NAME:-x}") != nil:
			t.Errorf("%s: the JSON Schema takes no variable", name)
		}
	}
}

var yamlExample = regexp.MustCompile("(?s)```yaml\n(.*?)```")

func TestJSONSchemaTakesTheExamples(t *testing.T) {
	compiled := compileJSONSchema(t)
	pages, _ := filepath.Glob("../docs/*.md")
	for _, path := range append(pages, "../README.md", "../mapping.yaml") {
		data, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		examples := yamlExample.FindAllStringSubmatch(string(data), -1)
		if path == "../mapping.yaml" {
			examples = [][]string{{"", string(data)}}
		}
		for _, example := range examples {
			// An example may be some mappings, some settings, or another program's file.
			file := decodeYAML(t, `mappings: [{key: "{id}", table: t}]`).(map[string]any)
			switch part := decodeYAML(t, example[1]).(type) {
			case []any:
				if strings.Contains(example[1], "key:") {
					file["mappings"] = part
				}
			case map[string]any:
				if slices.ContainsFunc(settingNames(fileSettings), func(name string) bool { return part[name] != nil }) {
					maps.Copy(file, part)
				}
			}
			if err := compiled.Validate(file); err != nil {
				t.Errorf("%s: %v\n%s", path, err, example[1])
			}
		}
	}
}

func TestJSONSchemaAndParserJudgeFilesAlike(t *testing.T) {
	compiled := compileJSONSchema(t)
	const row, query = `key: "a:{id}", table: t`, `key: "a:{id}", query: "SELECT 1"`
	of := func(settings, mapping string) string { return settings + "\nmappings: [{" + mapping + "}]" }
	for file, sound := range map[string]bool{
		of("", row): true,
		of("", row+`, expires: {column: at}, on_delete: row`):     true,
		of("", row+`, list: v, order_by: [a, b desc]`):            true,
		of("", query+`, depends_on: {t: id}`):                     true,
		of("", query+`, depends_on: [{t: {id: a}}, {u: [b]}, v]`): true,

		"listen: 127.0.0.1:1":               false,
		"mappings: []":                      false,
		of("lisen: 127.0.0.1:1", row):       false,
		of("listen: 6380", row):             false,
		of("redis: http://host", row):       false,
		of("local_cache: plenty", row):      false,
		of("changes: binlog", row):          false,
		of("tls: {cert: a}", row):           false,
		of("users: [{name: a}]", row):       false,
		of("limits: {connections: 0}", row): false,
		of("", "table: t"):                  false,
		of("", `key: "a:{id}"`):             false,
		of("", row+", readonly: true"):      false,
		of("", row+", read_only: maybe"):    false,
		of("", row+", ttl: 60"):             false,
		of("", row+", columns: [a, a]"):     false,
		of("", row+", expires: {col: at}"):  false,
		of("", row+", value: v, min: few"):  false,
		of("", row+", sorted_set: v"):       false,
		of("", query):                       true,
		of("", query+", depends_on: [[t]]"): false,
	} {
		_, parser := Parse("f", []byte(file), Overrides{Database: "sqlite:a.db"})
		if editor := compiled.Validate(decodeYAML(t, file)); (parser == nil) != sound || (editor == nil) != sound {
			t.Errorf("%s\nthe parser says %v, and the JSON Schema %v", file, parser, editor)
		}
	}
}
