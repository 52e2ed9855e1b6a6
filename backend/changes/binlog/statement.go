package binlog

import (
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"
)

// An effect is what a statement that was logged as text may do to rows.
type effect uint8

const (
	harmless   effect = iota
	regrants          // no rows, but what the catalog shows
	redefines         // the tables that it names
	dropsAll          // every table of the database that it names
	writes            // any rows, by way of views, triggers and functions
	unforeseen        // anything, definitions too
)

// A name is a table's database and its own name.
type name struct{ database, table string }

func (n name) id() string { return n.database + "." + n.table }

// A token is a word, a quoted name, a string or one other character.
type token string

// The inside of /*!50100 … */ is code, so only its ends are skipped.
var tokenPattern = regexp.MustCompile(`(?s)^(?:(\s+|/\*M?!\d*|/\*.*?\*/|\*/|(?:#|--\s)[^\n]*)|` +
	"`(?:[^`]|``)*`" + `|"(?:[^"]|"")*"|'(?:[^'\\]|\\.)*'|[\w$\x{80}-\x{10FFFF}]+|.)`)

// maxTokens bounds the work on one statement, and is far above what DDL has.
const maxTokens = 100_000

func tokenize(text string) (tokens []token) {
	for text != "" && len(tokens) < maxTokens {
		m := tokenPattern.FindStringSubmatch(text)
		if m[1] == "" {
			tokens = append(tokens, token(m[0]))
		}
		text = text[len(m[0]):]
	}
	return tokens
}

func (t token) is(words ...string) bool {
	return slices.ContainsFunc(words, func(w string) bool { return strings.EqualFold(w, string(t)) })
}

func (t token) unquoted() string {
	if quote := string(t[:1]); len(t) > 1 && (quote == "`" || quote == `"`) {
		return strings.ReplaceAll(string(t[1:len(t)-1]), quote+quote, quote)
	}
	return string(t)
}

// classify tells what a statement, run with this default database, may do. It
// may name more tables than the statement does, but never fewer.
func classify(text, database string) (effect, []name) {
	tokens := tokenize(text)
	if len(tokens) == 0 {
		return harmless, nil
	}
	verb := tokens[0]
	switch {
	case verb.is("BEGIN", "COMMIT", "ROLLBACK", "SAVEPOINT", "RELEASE", "XA", "REVOKE", "FLUSH", "ANALYZE", "OPTIMIZE"),
		verb.is("SET") && len(tokens) > 1 && tokens[1].is("PASSWORD", "DEFAULT"):
		return harmless, nil
	case verb.is("GRANT"):
		return regrants, nil
	case verb.is("INSERT", "REPLACE", "UPDATE", "DELETE", "SELECT", "WITH"):
		return writes, nil
	case !verb.is("CREATE", "ALTER", "DROP", "RENAME", "TRUNCATE", "REPAIR"), len(tokens) == maxTokens, !utf8.ValidString(text):
		return unforeseen, nil
	case verb.is("TRUNCATE"):
		return redefines, tablesIn(tokens, database, "TRUNCATE", "TABLE")
	}
	for i, t := range tokens {
		switch {
		case t.is("TABLE", "TABLES") && verb.is("ALTER"):
			return redefines, tablesIn(tokens[i:], database, "TABLE", "RENAME", "TO", "AS")
		case t.is("TABLE", "TABLES") && verb.is("CREATE"):
			return redefines, tablesIn(tokens[i:], database, "TABLE")
		case t.is("TABLE", "TABLES"):
			return redefines, tablesIn(tokens[i:], database, "TABLE", "TABLES", "TO", ",")
		case t.is("INDEX"):
			return redefines, tablesIn(tokens[i:], database, "ON")
		case t.is("DATABASE", "SCHEMA") && (verb.is("DROP") || i > 1): // CREATE OR REPLACE
			return dropsAll, tablesIn(tokens[i:], "", "DATABASE", "SCHEMA")
		case t.is("DATABASE", "SCHEMA", "VIEW", "TRIGGER", "PROCEDURE", "FUNCTION", "EVENT", "USER", "ROLE", "SEQUENCE"):
			return harmless, nil
		}
	}
	return unforeseen, nil
}

// Touched returns the IDs of the tables that a statement may have changed in the
// covered databases, or reports that it may have changed them all.
func Touched(text, database string, covers func(database string) bool) (ids []string, all bool) {
	e, names := classify(text, database)
	for _, n := range names {
		if e == dropsAll && covers(n.table) {
			return nil, true
		} else if e == redefines && covers(n.database) {
			ids = append(ids, n.id())
		}
	}
	return ids, (e == writes || e == unforeseen) && (database == "" || covers(database))
}

// tablesIn returns the names that follow any of the markers.
func tablesIn(tokens []token, database string, markers ...string) (names []name) {
	for i, t := range tokens {
		if !t.is(markers...) {
			continue
		}
		rest := tokens[i+1:]
		for len(rest) > 0 && rest[0].is("IF", "NOT", "EXISTS", "TABLE", "TO", "AS", ".") {
			rest = rest[1:]
		}
		switch {
		case len(rest) > 2 && rest[1] == ".":
			names = append(names, name{rest[0].unquoted(), rest[2].unquoted()})
		case len(rest) > 0:
			names = append(names, name{database, rest[0].unquoted()})
		}
	}
	return slices.Compact(names)
}
