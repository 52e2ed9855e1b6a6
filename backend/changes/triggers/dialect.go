package triggers

import (
	"context"
	"time"

	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/schema"
)

// A dialect is what differs between databases.
type dialect interface {
	traits() traits
	// checkServer refuses one that is too old.
	checkServer(ctx context.Context) error
	// wanted returns the triggers that report t's changes. They follow from the
	// catalog and t's groups alone.
	wanted(ctx context.Context, t *schema.Table) ([]trigger, error)
	// safeguards returns the triggers that the helper tables need. They are named as if
	// they reported on outboxTable.
	safeguards(ctx context.Context) ([]trigger, error)
	// present returns the installed triggers, of all tables.
	present(ctx context.Context) ([]trigger, error)
	// unused returns statements that drop what only the dropped triggers need.
	unused(ctx context.Context, kept []trigger) ([]string, error)
	// fingerprints reads the catalog for these tables. It may leave out those that are gone.
	fingerprints(ctx context.Context, ids []string) (map[string]fingerprint, error)

	literal(text string) string
	now() string                       // the database's clock, in Unix seconds
	insertNew(into, row string) string // does nothing if the key is taken
	deleteEvents(ids string) string
}

// traits are a dialect's constants.
type traits struct {
	eventID   string        // the type of the outbox's key
	linger    time.Duration // how long a delivered event stays in the outbox
	leaseFile leaseFile
	unseen    string // ends the message about missing triggers, where they may only be hidden
}

func dialectOf(db database.DB) dialect {
	return [...]dialect{database.Postgres: postgres{db}, database.MySQL: mysql{db}, database.SQLite: sqlite{db}}[db.Dialect()]
}
