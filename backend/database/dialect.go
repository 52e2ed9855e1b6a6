package database

import (
	"strings"

	"github.com/jmoiron/sqlx"

	"github.com/throughline/throughline/schema"
)

// A Dialect is a kind of database.
type Dialect uint8

// The dialects. MySQL stands for MariaDB too.
const (
	Postgres Dialect = iota
	MySQL
	SQLite
)

// Quote returns name as an identifier.
func (d Dialect) Quote(name string) string {
	if d == MySQL {
		return "`" + strings.ReplaceAll(name, "`", "``") + "`"
	}
	return Quote(name)
}

// QuoteAll returns a list of identifiers.
func (d Dialect) QuoteAll(names []string) string {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = d.Quote(name)
	}
	return strings.Join(quoted, ", ")
}

// QuoteTable returns t's name for a statement.
func (d Dialect) QuoteTable(t *schema.Table) string {
	if d == SQLite {
		return d.Quote(t.Name)
	}
	return d.Quote(t.Namespace) + "." + d.Quote(t.Name)
}

// Rebind turns each ? in a statement into the dialect's marker of a parameter.
func (d Dialect) Rebind(statement string) string {
	if d == Postgres {
		return sqlx.Rebind(sqlx.DOLLAR, statement)
	}
	return statement
}

// HasAccounts reports whether there are users, with privileges.
func (d Dialect) HasAccounts() bool { return d != SQLite }

// AddsPrimaryKeys reports whether a table that exists can be given one.
func (d Dialect) AddsPrimaryKeys() bool { return d != SQLite }

// HidesCascades reports whether the rows that a cascade changes fire no triggers and
// are left out of the log.
func (d Dialect) HidesCascades() bool { return d == MySQL }

// OutlastsDemotion reports whether connections stay open, and an administrator's can
// still write, once their server is no longer the primary.
func (d Dialect) OutlastsDemotion() bool { return d == MySQL }
