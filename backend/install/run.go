package install

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/throughline/throughline/backend/database"
)

const (
	// lockSeconds bounds a wait for a table's lock, during which the application's
	// own statements queue behind it.
	lockSeconds    = 1
	lockTries      = 5
	statementLimit = time.Minute
)

// Script returns statements as input for psql, mysql or sqlite3.
func Script(d database.Dialect, statements []string) string {
	if len(statements) == 0 {
		return ""
	}
	script := dialects[d].script
	return script.opening + strings.Join(statements, script.delimiter) + script.delimiter + script.closing
}

// Run runs statements in order, on a db that nothing else uses. One that finds a
// table locked steps back, to let the application go on, and tries again.
func Run(ctx context.Context, db database.DB, statements []string) error {
	for _, statement := range statements {
		_, err := backoff.Retry(ctx, func() (struct{}, error) {
			err := run(ctx, db, statement)
			if !errors.Is(err, database.ErrLocked) {
				err = backoff.Permanent(err)
			}
			return struct{}{}, err
		}, backoff.WithMaxTries(lockTries))
		if errors.Is(err, database.ErrLocked) {
			err = errors.New("a long transaction holds the table; run the command again when it has ended")
		}
		if err != nil {
			first, _, _ := strings.Cut(statement, "\n")
			return fmt.Errorf("%s: %w", first, err)
		}
	}
	return nil
}

func run(ctx context.Context, db database.DB, statement string) error {
	ctx, cancel := context.WithTimeout(ctx, statementLimit)
	defer cancel()
	for _, step := range dialects[db.Dialect()].bounded(statement) {
		if _, err := db.Query(ctx, step); err != nil {
			return err
		}
	}
	return nil
}
