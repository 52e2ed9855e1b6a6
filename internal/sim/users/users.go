// Package users is the simulator's application. It owns one table and its mapping
// file, and turns the operations of a history into calls of a Store, or plain SQL.
package users

import (
	"fmt"
	"strconv"

	"github.com/throughline/throughline/integration/history"
	"github.com/throughline/throughline/schema"
)

// Create is the table's definition.
const Create = `CREATE TABLE users (
	id integer PRIMARY KEY, name text NOT NULL DEFAULT '', email text UNIQUE, visits bigint NOT NULL DEFAULT 0)`

const table = "users"

// The places of its columns.
const (
	idColumn = iota
	nameColumn
	emailColumn
	visitsColumn
)

// A File is a mapping file.
type File struct {
	Changes     string // the setting, unless empty
	Policy      string // settings of the table, in YAML's flow style
	Collections bool
}

const (
	rowMappings = `mappings:
  - {key: "user:{id}", table: users, on_delete: row, %s}
  - {key: "name:{id}", table: users, value: name}
  - {key: "address:{id}", table: users, value: email, on_delete: clear}
  - {key: "email:{email}", table: users, read_only: true}
`
	collectionMappings = `  - {key: "board", table: users, sorted_set: id, score: visits}
  - {key: "owners:{email}", table: users, sorted_set: id, score: visits}
`
)

// Config parses the file.
func (f File) Config() (*schema.Config, error) {
	text := fmt.Sprintf(rowMappings, f.Policy)
	if f.Collections {
		text += collectionMappings
	}
	if f.Changes != "" {
		text += "changes: " + f.Changes
	}
	// Nothing dials these: the simulator gives the Store its database and its Redis.
	return schema.Parse("users.yaml", []byte(text), schema.Overrides{Database: "postgres://simulated/users", Redis: "redis://simulated"})
}

// Email returns one of the few that a row takes in turn. No other row has it.
func Email(row, variant int) string { return fmt.Sprintf("%d.%d@example.com", row, variant) }

// decode reads NULL as a column's default, which a queued insert lacks.
func decode(row schema.Row) history.Row {
	visits, _ := strconv.ParseInt(row.At(visitsColumn).Text, 10, 64)
	return history.Row{Exists: row.Exists(), Name: row.At(nameColumn).Text, Email: row.At(emailColumn).Text, Count: visits}
}

func number[N int | int64](n N) schema.Value { return schema.ValueOf(strconv.FormatInt(int64(n), 10)) }
