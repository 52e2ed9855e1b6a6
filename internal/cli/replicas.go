package cli

import (
	"context"
	"log/slog"
	"strings"

	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/backend/database/mysql"
	"github.com/throughline/throughline/backend/database/postgres"
	"github.com/throughline/throughline/backend/database/replicas"
	"github.com/throughline/throughline/schema"
)

// openServers opens the config's database with its replicas, one of which may have
// become the primary. It leaves the primary's URL in config, for the feeds.
func openServers(ctx context.Context, config *schema.Config, log *slog.Logger) (database.DB, error) {
	if config.Replicas == nil {
		return openDatabase(ctx, config.Database)
	}
	open := mysql.OpenServer
	if strings.HasPrefix(config.Database, "postgres") {
		open = postgres.OpenServer
	}
	set, err := replicas.Open(ctx, open, config.Database, config.Replicas, log)
	if err != nil {
		return nil, err
	}
	config.Database = set.Primary().URL
	return set, nil
}
