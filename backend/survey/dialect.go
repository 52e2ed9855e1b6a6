package survey

import (
	"context"

	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/schema"
)

// A dialect asks one kind of database.
type dialect interface {
	statements() statements
	server(ctx context.Context) (Server, error)
	foreignKeys(ctx context.Context) ([]database.ForeignKey, error)
	// completeAccess adds what the statement for columns does not tell.
	completeAccess(ctx context.Context, t *schema.Table, a *Access) error
	mayCreateTables(ctx context.Context) error
	mayCreateTriggers(ctx context.Context, tables []*schema.Table) error
}

// statements are the queries whose rows mean the same in each dialect.
type statements struct {
	relations string // the name in a mapping file, the namespace, the own name, and why it is unfit
	triggers  string // the name, the table's ID, and the code if that can be read

	// These take a table's namespace and name.
	columns string // the name, whether it is required, and its three privileges
	leaders string // the name of each index's first column
}

func dialectOf(db database.DB) dialect {
	return [...]dialect{database.Postgres: postgres{db}, database.MySQL: mysql{db}, database.SQLite: sqlite{db}}[db.Dialect()]
}

// readOnly is a server that refuses writes because of a setting.
func readOnly(setting string) Server {
	return Server{Refusal: "the server is read-only", Fix: "connect to the primary, or turn off " + setting}
}
