package cli

import (
	"context"
	"fmt"
	"log/slog"

	"github.com/throughline/throughline/backend"
	"github.com/throughline/throughline/backend/changes/broker"
	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/backend/repair"
	"github.com/throughline/throughline/schema"
)

// followBroker has the store follow the file's broker, if it names one.
func followBroker(ctx context.Context, config *schema.Config, db database.DB, store *backend.Store, log *slog.Logger) error {
	if config.Broker.URL == "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, connectLimit)
	defer cancel()
	letters, err := repair.Open(ctx, db)
	if err != nil {
		return fmt.Errorf("broker needs a place for dead letters: %w", err)
	}
	feed, err := broker.New(config.Broker, db, store.Tables(), letters, log)
	if err != nil {
		return fmt.Errorf("broker: %w", err)
	}
	store.Follow(feed)
	return nil
}
