package mysql

import (
	"context"
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"strings"

	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/backend/install"
	"github.com/throughline/throughline/schema"
)

// A table is what statements need to know beyond a schema.Table.
type table struct {
	name     string // qualified and quoted
	columns  map[string]*column
	names    []string            // of all columns, which Bind may narrow
	keys     map[string][]string // the columns of each unique index, by its name
	numbered string              // the AUTO_INCREMENT column
	// definition is SHOW CREATE TABLE, a line for each column, index and constraint.
	definition []string
}

func native(t *schema.Table) *table { return t.Native.(*table) }

// mentioned returns the columns that a piece of SQL names.
func (t *table) mentioned(sql string) []string {
	return slices.DeleteFunc(slices.Clone(t.names), func(name string) bool { return !strings.Contains(sql, quote(name)) })
}

// prefixed reports whether an index holds only the start of a column.
func (t *table) prefixed(name string) bool {
	return slices.ContainsFunc(t.definition, func(line string) bool { return strings.Contains(line, quote(name)+"(") })
}

const (
	fromTables = ` FROM information_schema.TABLES t LEFT JOIN information_schema.ENGINES e ON e.ENGINE = t.ENGINE
	WHERE TABLE_TYPE IN ('BASE TABLE', 'SYSTEM VERSIONED') AND `
	ofTable = "TABLE_SCHEMA = ? AND TABLE_NAME = ?"

	relationSQL = `SELECT TABLE_SCHEMA namespace, TABLE_NAME name, COALESCE(t.ENGINE, '') engine,
	e.TRANSACTIONS <=> 'YES' transactional` + fromTables + ofTable
	attributesSQL = `SELECT COLUMN_NAME name, COLUMN_TYPE type, DATA_TYPE base, EXTRA extra, IS_NULLABLE = 'YES' nullable,
	COALESCE(CHARACTER_SET_NAME, '') charset, COALESCE(COLLATION_NAME, '') ` + "`collation`" + `, COALESCE(GENERATION_EXPRESSION, '') <> '' computed,
	COALESCE(NUMERIC_PRECISION, 0) digits, COALESCE(NUMERIC_SCALE, 0) scale, COALESCE(COLUMN_DEFAULT, '') preset
FROM information_schema.COLUMNS WHERE ` + ofTable + ` ORDER BY ORDINAL_POSITION`
	// A unique prefix makes the whole value unique too. An expression has no column.
	indexesSQL = `SELECT INDEX_NAME name, COALESCE(COLUMN_NAME, '') part FROM information_schema.STATISTICS
WHERE ` + ofTable + ` AND NON_UNIQUE = 0 ORDER BY INDEX_NAME <> 'PRIMARY', INDEX_NAME, SEQ_IN_INDEX`
	// The proxy's own triggers write only its outbox.
	triggersSQL = `SELECT COUNT(*) > 0 FROM information_schema.TRIGGERS
WHERE EVENT_OBJECT_SCHEMA = ? AND EVENT_OBJECT_TABLE = ? AND TRIGGER_NAME NOT LIKE 'throughline\_%'`
)

type relation struct {
	Namespace, Name, Engine string
	Transactional           bool
}

func (r relation) quoted() string { return quote(r.Namespace) + "." + quote(r.Name) }

type attribute struct {
	Name, Type, Base, Extra, Charset, Collation string
	Preset                                      string // its default
	Nullable, Computed                          bool
	Digits, Scale                               int
}

// A part is one column of something named.
type part struct{ Name, Part string }

func partsOf(parts []part, name string) (columns []string) {
	for _, p := range parts {
		if p.Name == name {
			columns = append(columns, p.Part)
		}
	}
	return columns
}

// Tables implements schema.Catalog.
func (db *DB) Tables(ctx context.Context) (names []string, err error) {
	err = db.pool.SelectContext(ctx, &names, "SELECT TABLE_NAME"+fromTables+"TABLE_SCHEMA = ? AND e.TRANSACTIONS = 'YES' ORDER BY 1", db.name)
	return names, classify(err)
}

// Describe implements schema.Catalog.
func (db *DB) Describe(ctx context.Context, name string) (*schema.Table, error) {
	// Both parts of a name may hold dots.
	for namespace, rest, at := db.name, name, -1; ; {
		var found []relation
		if err := db.pool.SelectContext(ctx, &found, relationSQL, namespace, rest); err != nil {
			return nil, classify(err)
		}
		if len(found) > 0 {
			if r := found[0]; !r.Transactional {
				return nil, fmt.Errorf("%w; it is %s, so run ALTER TABLE %s ENGINE=InnoDB", database.ErrNoTransactions, r.Engine, r.quoted())
			}
			described, err := db.describe(ctx, found[0])
			return described, classify(err)
		}
		dot := strings.Index(rest, ".")
		if dot < 0 {
			return nil, nil
		}
		at += dot + 1
		namespace = name[:at]
		rest = name[at+1:]
	}
}

func (db *DB) describe(ctx context.Context, r relation) (*schema.Table, error) {
	t := &table{name: r.quoted(), columns: map[string]*column{}, keys: map[string][]string{}}
	var (
		attributes []attribute
		indexes    []part
	)
	if err := db.pool.SelectContext(ctx, &attributes, attributesSQL, r.Namespace, r.Name); err != nil {
		return nil, err
	}
	if err := db.pool.SelectContext(ctx, &indexes, indexesSQL, r.Namespace, r.Name); err != nil {
		return nil, err
	}
	keys, err := ForeignKeys(ctx, db, Scope{})
	if err != nil {
		return nil, err
	}
	referenced, err := referencesTo(ctx, db, r)
	if err != nil {
		return nil, err
	}
	var name, definition string
	if err := db.pool.QueryRowContext(ctx, "SHOW CREATE TABLE "+t.name).Scan(&name, &definition); err != nil {
		return nil, err
	}
	t.definition = strings.Split(definition, "\n")[1:]
	triggers, err := db.mayHaveTriggers(ctx, r)
	if err != nil {
		return nil, err
	}
	described := &schema.Table{Namespace: r.Namespace, Name: r.Name, Triggers: triggers, Native: t}
	t.assemble(described, attributes, indexes)
	for i, k := range keys {
		keys[i].Columns = partsOf(referenced, k.Child)
	}
	described.Cascades = database.Cascades(described.ID(), keys)
	for _, c := range described.Columns {
		c.Plain = c.Plain && !slices.ContainsFunc(referenced, func(p part) bool { return strings.EqualFold(p.Part, c.Name) })
	}
	return described, nil
}

// generator matches a default that is new for each row.
var generator = regexp.MustCompile(`(?i)\b(uuid\w*|sys_guid|rand|random_bytes|nextval)\(`)

func (t *table) assemble(described *schema.Table, attributes []attribute, indexes []part) {
	// Whatever depends on a column names it in the definition.
	rules := strings.Join(slices.DeleteFunc(slices.Clone(t.definition), func(line string) bool { return strings.HasPrefix(line, "  KEY ") }), "\n")
	// An update changes a unique key if that has a column with ON UPDATE.
	watched := described.Triggers || slices.ContainsFunc(attributes, func(a attribute) bool {
		return strings.Contains(strings.ToLower(a.Extra), "on update") && strings.Count(rules, quote(a.Name)) > 1
	})
	for i, a := range attributes {
		if a.Base == "longtext" && strings.Contains(rules, "CHECK (json_valid("+quote(a.Name)+"))") {
			a.Base = "json"
			a.Type = "json" // as MariaDB stores it
		}
		if strings.Contains(a.Extra, "auto_increment") {
			t.numbered = a.Name
		}
		c := &schema.Column{Name: a.Name, Pos: i, Type: a.Type, Nullable: a.Nullable, Generated: a.Computed}
		c.Sequenced = a.Name == t.numbered
		c.Automatic = c.Sequenced || generator.MatchString(a.Preset)
		t.columns[a.Name] = typeOf(c, a)
		t.names = append(t.names, a.Name)
		c.Plain = c.Plain && !watched && !a.Computed && a.Name != t.numbered && strings.Count(rules, quote(a.Name)) == 1
		described.Columns = append(described.Columns, c)
	}
	for _, p := range indexes {
		if t.keys[p.Name] == nil {
			t.keys[p.Name] = partsOf(indexes, p.Name)
			database.AddIndex(described, t.keys[p.Name])
		}
	}
}

var triggerGrant = regexp.MustCompile(`^GRANT (?:ALL PRIVILEGES|.*\bTRIGGER\b.*?) ON (.+?) TO `)

// mayHaveTriggers assumes the worst where triggers are hidden: MySQL shows them
// only to users with the TRIGGER privilege, MariaDB to all who may write. The
// proxy's own tables are taken to have none.
func (db *DB) mayHaveTriggers(ctx context.Context, r relation) (bool, error) {
	var seen bool
	if err := db.pool.GetContext(ctx, &seen, triggersSQL, r.Namespace, r.Name); err != nil || seen || db.mariaDB || strings.HasPrefix(r.Name, install.Prefix) {
		return seen, err
	}
	var grants []string
	if err := db.pool.SelectContext(ctx, &grants, "SHOW GRANTS"); err != nil {
		return false, err
	}
	scopes := []string{"*.*", quote(r.Namespace) + ".*", r.quoted()}
	for _, grant := range grants {
		if m := triggerGrant.FindStringSubmatch(grant); m != nil && slices.Contains(scopes, strings.ReplaceAll(m[1], `\`, "")) {
			return false, nil
		}
	}
	slog.Warn("the table's triggers are hidden from this user, so writes assume that it has some, which is slow",
		"table", r.Name, "fix", "GRANT TRIGGER ON "+scopes[1]+" TO the user")
	return true, nil
}
