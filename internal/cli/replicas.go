package cli

import (
	"context"
	"fmt"
	"log/slog"

	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/backend/database/mysql"
	"github.com/throughline/throughline/backend/database/postgres"
	"github.com/throughline/throughline/backend/database/replicas"
	"github.com/throughline/throughline/schema"
)

// withReplicas returns a DB in place of db, which it closes unless it returns it.
func withReplicas(ctx context.Context, config *schema.Config, db database.DB, log *slog.Logger) (database.DB, error) {
	if config.Replicas == nil {
		return db, nil
	}
	db.Close()
	open := postgres.OpenServer
	if db.Dialect() == database.MySQL {
		open = mysql.OpenServer
	}
	set, err := replicas.Open(ctx, open, config.Database, config.Replicas, log)
	if err != nil {
		return nil, fmt.Errorf("opening the database: %w", err)
	}
	config.Database = set.Primary().URL // for the feeds, which connect by themselves
	return set, nil
}
