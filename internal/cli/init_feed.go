package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"

	"github.com/throughline/throughline/backend/changes/pglog"
	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/backend/install"
	"github.com/throughline/throughline/backend/survey"
	"github.com/throughline/throughline/schema"
)

// bestFeed returns the first kind of feed that this user can install and follow, or
// "", and a line for each reason against a better one.
func bestFeed(ctx context.Context, db database.DB, url string, tables []*schema.Table) (best schema.Changes, reasons []string) {
	w := newWiring(&schema.Config{Database: url}, db, tables, slog.New(slog.DiscardHandler))
	for _, kind := range []schema.Changes{schema.ChangesLog, schema.ChangesTriggers} {
		f := w.feed(kind, url)
		if f == nil {
			continue
		}
		err := obstacles(ctx, db, f, kind, tables)
		if err == nil {
			return kind, reasons
		}
		for reason := range strings.SplitSeq(err.Error(), "\n") {
			reasons = append(reasons, fmt.Sprintf("not using changes: %s: %s", kind, reason))
		}
	}
	return "", reasons
}

// obstacles returns what would keep a feed from working after install.
func obstacles(ctx context.Context, db database.DB, f feed, kind schema.Changes, tables []*schema.Table) error {
	server, err := survey.OfServer(ctx, db)
	if err != nil {
		return err
	}
	if server.Refusal != "" {
		return errors.New(server.Refusal)
	}
	statements, err := f.Install(ctx)
	if err != nil {
		return err
	}
	problems := []error{beyondInstall(f.Check(ctx))}
	if log, ok := f.(*pglog.Feed); ok {
		problems = append(problems, log.Guardable(ctx))
	}
	if len(statements) > 0 {
		problems = append(problems, survey.MayCreateTables(ctx, db))
		if kind == schema.ChangesTriggers {
			problems = append(problems, survey.MayCreateTriggers(ctx, db, tables))
		}
	}
	return errors.Join(problems...)
}

// beyondInstall returns those of a check's problems that install does not mend.
func beyondInstall(problems error) error {
	joined, ok := problems.(interface{ Unwrap() []error })
	if !ok {
		if errors.Is(problems, install.ErrMissing) {
			return nil
		}
		return problems
	}
	var rest error
	for _, problem := range joined.Unwrap() {
		rest = errors.Join(rest, beyondInstall(problem))
	}
	return rest
}
