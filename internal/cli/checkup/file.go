package checkup

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/backend/survey"
	"github.com/throughline/throughline/schema"
)

// A File is what is sound of a mapping file. Package schema takes a file whole
// or not at all, so each setting or mapping that it faults is blanked, which
// keeps the lines' numbers, and the rest is checked further.
type File struct {
	Config *schema.Config // nil if nothing could be saved

	name      string
	lines     []string
	overrides schema.Overrides
	blocks    []block
	dropped   map[string]bool // top-level settings
}

// A block is a top-level setting or one mapping. It reaches to the next block.
type block struct {
	line       int
	setting    string // empty for a mapping
	key, table string // key is empty unless it names one row
}

// These stand in for the two settings that a file cannot lack.
const (
	noDatabase = "postgres://"
	noMappings = `mappings: [{key: "{id}", table: none}]`
)

var lineEnd = regexp.MustCompile(`\r\n?|\n`)

// Read reports the mistakes that show without the database.
func (r *Report) Read(name string, data []byte, o schema.Overrides) *File {
	f := &File{name: name, lines: lineEnd.Split(string(data), -1), overrides: o, dropped: map[string]bool{}}
	config, err := schema.Parse(name, data, o)
	r.Error("", err)
	f.Config, f.blocks = config, blocksOf(data)
	if err != nil {
		f.drop(err)
	}
	return f
}

func blocksOf(data []byte) (blocks []block) {
	var document yaml.Node
	if yaml.Unmarshal(data, &document) != nil || len(document.Content) == 0 || document.Content[0].Kind != yaml.MappingNode {
		return nil
	}
	for pair := range slices.Chunk(document.Content[0].Content, 2) {
		blocks = append(blocks, block{line: pair[0].Line, setting: pair[0].Value})
		if pair[0].Value != "mappings" || pair[1].Kind != yaml.SequenceNode {
			continue
		}
		for _, item := range pair[1].Content {
			var m struct {
				Key, Table, List, Set, Query string
				SortedSet                    string `yaml:"sorted_set"`
			}
			_ = item.Decode(&m) // Parse says what is wrong with it
			if m.List+m.Set+m.SortedSet+m.Query != "" {
				m.Key = ""
			}
			blocks = append(blocks, block{line: item.Line, key: m.Key, table: m.Table})
		}
	}
	return blocks
}

// blockOf returns the place in f.blocks of the one that a message is about, or -1.
func (f *File) blockOf(message string) int {
	digits, _, _ := strings.Cut(strings.TrimPrefix(message, f.name+":"), ":")
	line, _ := strconv.Atoi(digits)
	for i, b := range slices.Backward(f.blocks) {
		if b.line <= line {
			return i
		}
	}
	return -1
}

var missingSetting = regexp.MustCompile(`^\d+: (database|mappings) is missing`)

// drop blanks what err faults, and what then fails for lack of that. It reports
// whether it has a new Config.
func (f *File) drop(err error) bool {
	for before := ""; err.Error() != before; {
		before = err.Error()
		for message := range strings.SplitSeq(before, "\n") {
			if m := missingSetting.FindStringSubmatch(strings.TrimPrefix(message, f.name+":")); m != nil {
				f.standIn(m[1])
			} else if i := f.blockOf(message); i >= 0 {
				f.blank(i)
			}
		}
		var config *schema.Config
		if config, err = schema.Parse(f.name, []byte(strings.Join(f.lines, "\n")), f.overrides); err == nil {
			f.Config = config
			return true
		}
	}
	return false
}

func (f *File) blank(i int) {
	b, end := f.blocks[i], len(f.lines)
	if i+1 < len(f.blocks) {
		end = min(end, max(b.line, f.blocks[i+1].line-1))
	}
	clear(f.lines[min(b.line-1, end):end])
	f.dropped[b.setting] = true
}

func (f *File) standIn(setting string) {
	f.dropped[setting] = true
	if setting == "database" {
		f.overrides.Database = noDatabase
	} else {
		f.lines = append(f.lines, noMappings)
	}
}

// Has reports whether Config holds what the file says of these top-level settings.
func (f *File) Has(settings ...string) bool {
	return f.Config != nil && !slices.ContainsFunc(settings, func(name string) bool { return f.dropped[name] })
}

// Bind reports the mistakes that the catalog shows, and returns the other mappings.
func (r *Report) Bind(ctx context.Context, f *File, db database.DB) *schema.Schema {
	for f.Has("mappings") {
		bound, err := f.Config.Bind(ctx, db)
		if err == nil {
			return bound
		}
		for message := range strings.SplitSeq(err.Error(), "\n") {
			r.errorf("", "%s%s", message, f.statementFor(ctx, db, message))
		}
		if errors.Is(ctx.Err(), context.DeadlineExceeded) {
			r.errorf("database", "reading the mapped tables' definitions takes longer than serve waits; map fewer tables in one file")
		}
		if errors.Is(err, database.ErrUnavailable) || ctx.Err() != nil || f.blockOf(err.Error()) < 0 || !f.drop(err) {
			break
		}
	}
	return &schema.Schema{}
}

var placeholder = regexp.MustCompile(`\{\s*([^{}]*?)\s*(?:\.\.\.)?\s*\}`)

// statementFor returns the SQL that mends a message about a missing key, as its last clause.
func (f *File) statementFor(ctx context.Context, db database.DB, message string) string {
	i, primary := f.blockOf(message), strings.Contains(message, "has no primary key")
	if i < 0 || f.blocks[i].key == "" || !primary && !strings.Contains(message, "create a unique index") {
		return ""
	}
	t, _ := db.Describe(ctx, f.blocks[i].table) // the message can do without
	if t == nil || primary && t.Primary != nil {
		return ""
	}
	d := db.Dialect()
	var names []string
	for _, m := range placeholder.FindAllStringSubmatch(f.blocks[i].key, -1) {
		names = append(names, m[1])
	}
	if primary && d != database.SQLite {
		return fmt.Sprintf(", as with: ALTER TABLE %s ADD PRIMARY KEY (%s);", survey.Quoted(d, t), quoteAll(d, names))
	}
	return fmt.Sprintf(", as with: CREATE UNIQUE INDEX %s ON %s (%s);",
		d.Quote(t.Name+"_"+strings.Join(names, "_")+"_key"), survey.Quoted(d, t), quoteAll(d, names))
}

func quoteAll(d database.Dialect, names []string) string {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = d.Quote(name)
	}
	return strings.Join(quoted, ", ")
}
