package sqlite

import (
	"context"
	"regexp"
	"slices"
	"strings"

	"github.com/jmoiron/sqlx"

	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/schema"
)

const namespace = "main"

// A table is what statements need to know beyond a schema.Table.
type table struct {
	definition string // CREATE TABLE...
	triggers   bool
	// onConflict overrides the table's own ON CONFLICT clauses, which would
	// delete other rows or skip this one.
	onConflict string
	columns    map[string]*column
	collations map[string]map[string]string // by database.IndexName and column
}

// What the pragmas do not tell is looked for in the definition. A false match
// only makes the description more careful.
var (
	hasCollation = regexp.MustCompile(`(?i)\bCOLLATE\b`)
	hasConflict  = regexp.MustCompile(`(?i)\bCONFLICT\b`)
	hasFormula   = regexp.MustCompile(`(?i)\b(CHECK|AS)\b`)
)

const (
	fromTables   = ` FROM sqlite_schema s WHERE type = 'table' AND name NOT LIKE 'sqlite\_%' ESCAPE '\' `
	relationsSQL = `SELECT name, sql,
		EXISTS (SELECT 1 FROM sqlite_schema WHERE type = 'trigger' AND name NOT GLOB 'throughline_*' AND tbl_name = s.name COLLATE NOCASE) AS triggers` +
		fromTables + `AND (name = ?1 COLLATE NOCASE OR 'main.' || name = ?1 COLLATE NOCASE) ORDER BY length(name) DESC`
	attributesSQL = `SELECT name, type, pk, NOT "notnull" AND pk = 0 AS nullable, hidden > 1 AS generated,
			pk > 0 AND NOT EXISTS (SELECT 1 FROM pragma_index_list(?1) WHERE origin = 'pk') AS sequenced,
			coalesce(dflt_value LIKE '%random%(%' OR dflt_value LIKE '%uuid%(%', 0) AS random
		FROM pragma_table_xinfo(?1) WHERE hidden <> 1 ORDER BY cid`
	partsSQL = `SELECT l.name AS "index", l."unique", l.partial OR x.name IS NULL AS computed, coalesce(x.name, '') AS "column", x.coll
		FROM pragma_index_list(?) l, pragma_index_xinfo(l.name) x WHERE x.key ORDER BY l.origin = 'pk' DESC, l.seq DESC, x.seqno`
	referencesSQL = `SELECT p.name AS parent, c.name AS child, k."from" AS source, coalesce(a.name, '') AS target,
			k.on_delete NOT IN ('NO ACTION', 'RESTRICT') AS ondelete, k.on_update NOT IN ('NO ACTION', 'RESTRICT') AS onupdate, k.seq
		FROM sqlite_schema c, pragma_foreign_key_list(c.name) k
		JOIN sqlite_schema p ON p.type = 'table' AND p.name = k."table" COLLATE NOCASE
		LEFT JOIN pragma_table_xinfo(p.name) a ON coalesce(a.name = k."to" COLLATE NOCASE, a.pk = k.seq + 1)
		WHERE c.type = 'table' ORDER BY c.name, k.id, k.seq`
)

type (
	relation struct {
		Name, SQL string
		Triggers  bool
	}
	attribute struct {
		Name, Type          string
		PK                  int
		Nullable, Generated bool
		Sequenced           bool // it is the rowid: a primary key without an index
		Random              bool // its default is
	}
	// A part is one column of an index.
	part struct {
		Index, Column, Coll string
		Unique, Computed    bool
	}
	// A reference is one column of a foreign key.
	reference struct {
		Parent, Child, Source, Target string
		OnDelete, OnUpdate            bool
		Seq                           int
	}
)

// Tables implements schema.Catalog.
func (db *DB) Tables(ctx context.Context) (names []string, err error) {
	err = db.read(ctx, func(c *sqlx.Conn) error {
		return c.SelectContext(ctx, &names, "SELECT name"+fromTables+"ORDER BY name")
	})
	return names, err
}

// Describe implements schema.Catalog.
func (db *DB) Describe(ctx context.Context, name string) (*schema.Table, error) {
	var (
		relations  []relation
		attributes []attribute
		parts      []part
		references []reference
	)
	err := db.read(ctx, func(c *sqlx.Conn) error {
		if err := c.SelectContext(ctx, &relations, relationsSQL, name); err != nil || len(relations) == 0 {
			return err
		}
		if err := c.SelectContext(ctx, &attributes, attributesSQL, relations[0].Name); err != nil {
			return err
		}
		if err := c.SelectContext(ctx, &parts, partsSQL, relations[0].Name); err != nil {
			return err
		}
		return c.SelectContext(ctx, &references, referencesSQL)
	})
	if err != nil || len(relations) == 0 {
		return nil, err
	}
	described, t := assemble(relations[0], attributes)
	t.addIndexes(described, attributes, parts)
	t.addReferences(described, references)
	described.Native = t
	return described, nil
}

func assemble(r relation, attributes []attribute) (*schema.Table, *table) {
	described := &schema.Table{Namespace: namespace, Name: r.Name, Triggers: r.Triggers}
	t := &table{definition: r.SQL, triggers: r.Triggers, columns: map[string]*column{}, collations: map[string]map[string]string{}}
	if hasConflict.MatchString(r.SQL) {
		t.onConflict = "OR ABORT "
	}
	for _, a := range attributes {
		t.columns[a.Name] = typeOf(a.Type)
	}
	// Words inside the parentheses of a CHECK or AS are taken for columns in use.
	var inFormula []string
	for _, at := range hasFormula.FindAllStringIndex(r.SQL, -1) {
		_, rest, _ := strings.Cut(r.SQL[at[1]:], "(")
		formula := enclosed(rest)
		if strings.ContainsAny(formula, "'\"`[-/") { // quotes and comments may hide a parenthesis
			formula = r.SQL
		}
		inFormula = append(inFormula, t.mentioned(formula)...)
	}
	for i, a := range attributes {
		kind := t.columns[a.Name].kind
		c := &schema.Column{Name: a.Name, Pos: i, Kind: kind, Type: a.Type, Nullable: a.Nullable, Generated: a.Generated}
		c.Sequenced = a.Sequenced
		c.Automatic = a.Sequenced || a.Random
		if kind == schema.Int {
			c.Bits = 64
		}
		verbatim := kind == schema.Int || kind == schema.Bool || kind == schema.Bytes || kind == schema.Text
		c.Collated = kind == schema.Text && hasCollation.MatchString(r.SQL)
		c.Exact = verbatim && !c.Collated
		c.Plain = verbatim && !r.Triggers && !a.Generated && a.PK == 0 && !slices.Contains(inFormula, a.Name)
		described.Columns = append(described.Columns, c)
	}
	return described, t
}

func (t *table) addIndexes(described *schema.Table, attributes []attribute, parts []part) {
	// A rowid key has no index of its own.
	if key := slices.DeleteFunc(slices.Clone(attributes), func(a attribute) bool { return a.PK == 0 }); len(key) == 1 && strings.EqualFold(key[0].Type, "INTEGER") {
		parts = slices.Insert(parts, 0, part{Column: key[0].Name, Coll: "BINARY", Unique: true})
	}
	computed := slices.ContainsFunc(parts, func(p part) bool { return p.Computed })
	for _, c := range described.Columns {
		uses := slices.DeleteFunc(slices.Clone(parts), func(p part) bool { return !p.Unique || p.Column != c.Name })
		c.Plain = c.Plain && !computed && len(uses) == 0
		if c.Kind == schema.Text && len(uses) > 0 {
			c.Exact = !slices.ContainsFunc(uses, func(p part) bool { return !strings.EqualFold(p.Coll, "BINARY") })
		}
	}
	for len(parts) > 0 {
		first, usable := parts[0], parts[0].Unique
		var names []string
		collations := map[string]string{}
		for ; len(parts) > 0 && parts[0].Index == first.Index; parts = parts[1:] {
			usable = usable && !parts[0].Computed
			names = append(names, parts[0].Column)
			collations[parts[0].Column] = parts[0].Coll
		}
		if !usable {
			continue
		}
		if index := database.AddIndex(described, names); index != nil {
			t.collations[database.IndexName(index)] = collations
		}
	}
}

func (t *table) addReferences(described *schema.Table, references []reference) {
	var keys []database.ForeignKey
	for _, r := range references {
		if r.Seq == 0 {
			keys = append(keys, database.ForeignKey{Parent: namespace + "." + r.Parent, Child: namespace + "." + r.Child, OnDelete: r.OnDelete, OnUpdate: r.OnUpdate})
		}
		last := &keys[len(keys)-1]
		last.Columns = append(last.Columns, r.Target)
		for _, c := range described.Columns {
			if r.Child == described.Name && r.Source == c.Name || r.Parent == described.Name && r.Target == c.Name {
				t.columns[c.Name].linked = true
				c.Plain = false
			}
		}
	}
	described.Cascades = database.Cascades(described.ID(), keys)
}
