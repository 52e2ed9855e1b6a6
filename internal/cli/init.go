package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/backend/topology"
	"github.com/throughline/throughline/internal/cli/checkup"
	"github.com/throughline/throughline/internal/cli/draft"
	"github.com/throughline/throughline/schema"
)

type initCmd struct {
	Database string   `required:"" env:"THROUGHLINE_DATABASE" placeholder:"URL" help:"The database: postgres://user:password@host/name, mysql://… or sqlite:shop.db."`
	Redis    string   `env:"THROUGHLINE_REDIS" placeholder:"URL" help:"The Redis that proxies share; leave it out for a single node."`
	Tables   []string `placeholder:"TABLE" help:"Map only these tables."`
	Write    []string `placeholder:"TABLE" help:"Let SET and HSET write these tables, or all. The others are read-only."`
}

func (c *initCmd) Run(ctx context.Context) error {
	settings, err := c.settings()
	if err != nil {
		return err
	}
	opening, cancel := context.WithTimeout(ctx, connectLimit)
	defer cancel()
	db, err := engineAt(settings.Database.URL).open(opening, settings.Database.URL)
	if err != nil {
		return fmt.Errorf("opening the database: %w", err)
	}
	defer db.Close()
	ctx, cancel = context.WithTimeout(ctx, catalogLimit)
	defer cancel()
	d, err := draft.Read(ctx, db, draft.Choice{Tables: trimmed(c.Tables), Write: trimmed(c.Write)})
	if err != nil {
		return err
	}
	remark(d.Remarks()...)
	if mapped, _ := d.Mapped(); mapped == 0 {
		return errors.New("found no table to map; check the database's name in the URL, and that its user may read the tables")
	}
	bound, err := bindDraft(ctx, d, settings, db)
	if err != nil {
		return fmt.Errorf("%w\nName the tables that you need with --tables", err)
	}
	avoidCollisions(ctx, d, settings.Redis.URL, bound)
	var reasons []string
	settings.Changes, reasons = bestFeed(ctx, db, settings.Database.URL, bound.Tables)
	if err := ctx.Err(); err != nil {
		return err
	}
	remark(reasons...)
	if _, err := os.Stdout.Write(d.File(settings)); err != nil {
		return err
	}
	sumUp(d, settings)
	return nil
}

func remark(lines ...string) {
	for _, line := range lines {
		fmt.Fprintln(os.Stderr, line)
	}
}

// trimmed drops the spaces and empty names of a list such as "a, b,".
func trimmed(list []string) (names []string) {
	for _, name := range list {
		name = strings.TrimSpace(name)
		if name != "" {
			names = append(names, name)
		}
	}
	return names
}

// bindDraft reads the file as serve would. It fails if that is too large.
func bindDraft(ctx context.Context, d *draft.Draft, s draft.Settings, db database.DB) (*schema.Schema, error) {
	config, err := schema.Parse("the mapping file", d.File(s), schema.Overrides{Database: s.Database.URL, Redis: s.Redis.URL})
	if err != nil {
		return nil, err
	}
	return config.Bind(ctx, db)
}

// avoidCollisions moves keys away from the application's own data in Redis.
func avoidCollisions(ctx context.Context, d *draft.Draft, url string, bound *schema.Schema) {
	found, err := checkup.FindCollisions(ctx, url, bound)
	if found.Partial {
		remark(checkup.PartialSearch)
	} else if err != nil {
		remark(fmt.Sprintf("could not search Redis for keys that the file would hide, as `throughline check` does too: %v", err))
	}
	for _, c := range found.All() {
		if c.Foreign {
			d.Avoid(c.Mapping.Pattern)
			remark(fmt.Sprintf("gave table %s another prefix: %s would hide %s in Redis", c.Mapping.Table.Name, c.Mapping.Pattern, c))
		} else {
			remark(fmt.Sprintf("%s hides %s in Redis; unless that is an old cached copy, change the prefix", c.Mapping.Pattern, c))
		}
	}
}

// sumUp says what the file does, and what to run next.
func sumUp(d *draft.Draft, s draft.Settings) {
	if mapped, writable := d.Mapped(); writable == 0 {
		remark(fmt.Sprintf("tables mapped: %d. All are read-only; --write TABLE or --write all allows writes.", mapped))
	} else {
		remark(fmt.Sprintf("tables mapped: %d. SET and HSET write the database in %d of them.", mapped, writable))
	}
	if s.Changes == "" {
		remark("change feed: none, so changes made with plain SQL are seen within max_staleness (2s).")
	} else {
		remark(fmt.Sprintf("change feed: %s.", s.Changes))
	}
	if exports := trimmed([]string{s.Database.Export(), s.Redis.Export()}); exports == nil {
		remark("Next:")
	} else {
		remark("The file holds no password, and takes such a URL from a variable. Next, with the password filled in:")
		for _, export := range exports {
			remark("  " + export)
		}
	}
	if s.Changes != "" || s.Redis.URL != "" {
		remark("  throughline install --config FILE")
	}
	remark("  throughline serve --config FILE")
}

// settings reads the URLs as serve would.
func (c *initCmd) settings() (s draft.Settings, err error) {
	if strings.TrimSpace(c.Database) == "" {
		return s, errors.New("--database is empty; give it a URL such as postgres://user@host/dbname")
	}
	config, err := schema.Parse("", []byte(`mappings: [{key: "{id}", table: t}]`), schema.Overrides{Database: c.Database, Redis: c.Redis})
	if err != nil {
		return s, err
	}
	if config.Redis != "" {
		if _, err := topology.Parse(config.Redis); err != nil {
			return s, fmt.Errorf("redis: %w", err)
		}
	}
	s = draft.Settings{
		Database:   draft.NewAddress(config.Database, "DATABASE_URL", "THROUGHLINE_DATABASE"),
		Redis:      draft.NewAddress(config.Redis, "REDIS_URL", "THROUGHLINE_REDIS"),
		JSONSchema: findJSONSchema(),
	}
	// A relative path would start from the file's folder, which is not known here.
	if path, ok := strings.CutPrefix(config.Database, "sqlite:"); ok {
		path, err = filepath.Abs(path)
		s.Database = draft.Address{URL: "sqlite:" + path}
	}
	return s, err
}

// findJSONSchema returns the path of the copy beside this program, as in a
// release archive or a checkout, or "".
func findJSONSchema() string {
	program, err := os.Executable()
	path := filepath.Join(filepath.Dir(program), "mapping.schema.json")
	if _, missing := os.Stat(path); err != nil || missing != nil {
		return ""
	}
	return path
}
