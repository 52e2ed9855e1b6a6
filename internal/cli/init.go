package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/throughline/throughline/internal/draft"
	"github.com/throughline/throughline/internal/topology"
	"github.com/throughline/throughline/schema"
)

type initCmd struct {
	Database string `required:"" env:"THROUGHLINE_DATABASE" placeholder:"URL" help:"The database: postgres://user:password@host/name, mysql://… or sqlite:shop.db."`
	Redis    string `env:"THROUGHLINE_REDIS" placeholder:"URL" help:"The Redis that proxies share; leave it out for a single node."`
}

func (c *initCmd) Run(ctx context.Context) error {
	settings, err := c.settings()
	if err != nil {
		return err
	}
	opening, cancel := context.WithTimeout(ctx, connectLimit)
	defer cancel()
	db, err := openDatabase(opening, settings.Database.URL)
	if err != nil {
		return fmt.Errorf("opening the database: %w", err)
	}
	defer db.Close()
	reading, cancel := context.WithTimeout(ctx, catalogLimit)
	defer cancel()
	d, err := draft.Read(reading, db)
	if err != nil {
		return err
	}
	for _, remark := range d.Remarks() {
		fmt.Fprintln(os.Stderr, remark)
	}
	if d.Mapped() == 0 {
		return errors.New("found no table to map; check the database's name in the URL, and that its user may read the tables")
	}
	file := d.File(settings)
	if _, err := schema.Parse("the mapping file", file, schema.Overrides{}); err != nil { // as when it is too large
		return fmt.Errorf("%w\nRun init as a user who may read only the tables that you need", err)
	}
	if _, err := os.Stdout.Write(file); err != nil {
		return err
	}
	if settings.Database.Exposed() || settings.Redis.Exposed() {
		fmt.Fprintln(os.Stderr, "the file holds a password; a comment there says how to move it to a variable")
	}
	fmt.Fprintf(os.Stderr, "tables mapped: %d. SET and HSET on their keys write the database. Next: throughline check --config FILE\n", d.Mapped())
	return nil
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
		Database:   draft.Address{URL: config.Database, Variable: holder(c.Database, "THROUGHLINE_DATABASE", "DATABASE_URL")},
		Redis:      draft.Address{URL: config.Redis, Variable: holder(c.Redis, "THROUGHLINE_REDIS", "REDIS_URL")},
		JSONSchema: findJSONSchema(),
	}
	// A relative path would start from the file's folder, which is not known here.
	if path, ok := strings.CutPrefix(config.Database, "sqlite:"); ok {
		path, err = filepath.Abs(path)
		s.Database = draft.Address{URL: "sqlite:" + path}
	}
	return s, err
}

// holder returns the first of the variables whose value is url, or "".
func holder(url string, variables ...string) string {
	for _, name := range variables {
		if url != "" && os.Getenv(name) == url {
			return name
		}
	}
	return ""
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
