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
	switch d {
	case database.MySQL:
		return fmt.Sprintf("SET NAMES utf8mb4;\nSET SESSION lock_wait_timeout = %d;\nDELIMITER ;;\n%s;;\nDELIMITER ;\n", lockSeconds, strings.Join(statements, ";;\n"))
	case database.SQLite:
		return fmt.Sprintf("PRAGMA busy_timeout = %d;\n%s;\n", lockTries*lockSeconds*1000, strings.Join(statements, ";\n"))
	default:
		return fmt.Sprintf("SET client_encoding = 'UTF8';\nSET lock_timeout = '%ds';\n%s;\n", lockSeconds, strings.Join(statements, ";\n"))
	}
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
	switch d := db.Dialect(); {
	case d == database.Postgres && !strings.HasPrefix(statement, "SELECT"): // a new slot waits for transactions, but holds up none
		statement = fmt.Sprintf("SET LOCAL lock_timeout = '%ds'; %s", lockSeconds, statement)
	case d == database.MySQL:
		// A pool with one user hands out the same connection again.
		if _, err := db.Query(ctx, fmt.Sprint("SET SESSION lock_wait_timeout = ", lockSeconds)); err != nil {
			return err
		}
	}
	_, err := db.Query(ctx, statement)
	return err
}
