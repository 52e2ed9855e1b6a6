package cli

import (
	"context"
	"database/sql"
	_ "embed"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"

	_ "modernc.org/sqlite" // the "sqlite" driver

	"github.com/throughline/throughline/schema"
)

//go:embed demo.sql
var shopSQL string

// demoTour takes a redis-cli command line and the database's path.
const demoTour = `
The sample shop is open. In another terminal, try:

  %[1]s GET user:1
  %[1]s SET user:1:name Grace
  %[1]s INCR user:1:visits
  %[1]s HGETALL user:1
  %[1]s GET email:ada@example.com
  %[1]s GET product:1
  %[1]s DECR stock:1
  %[1]s SET cart:1:2 3
  %[1]s CACHE EXPLAIN user:1

Writes go to the SQLite file %[2]s.
Ctrl-C closes the shop and removes it.
`

type demoCmd struct {
	Listen string `env:"THROUGHLINE_LISTEN" placeholder:"ADDR" help:"Where to listen (default 127.0.0.1:6380)."`
	openFlag

	mapping []byte
}

func (c *demoCmd) Run(ctx context.Context, log *slog.Logger) error {
	dir, err := os.MkdirTemp("", "throughline-demo-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "shop.db")
	if err := createShop(path); err != nil {
		return fmt.Errorf("creating the sample shop: %w", err)
	}
	return serve(ctx, func() (*schema.Config, error) {
		return schema.Parse("mapping.yaml", c.mapping, schema.Overrides{Listen: c.Listen, Database: "sqlite:" + path, AllowUnauthenticated: c.override()})
	}, log, func(addr, _ *net.TCPAddr) { fmt.Printf(demoTour, redisCLI(addr), path) })
}

func createShop(path string) error {
	db, err := sql.Open("sqlite", path)
	if err != nil {
		return err
	}
	defer db.Close()
	_, err = db.Exec(shopSQL)
	return err
}

// redisCLI returns the shortest command line that reaches addr.
func redisCLI(addr *net.TCPAddr) string {
	if addr.IP.IsUnspecified() || addr.IP.Equal(net.IPv4(127, 0, 0, 1)) {
		return fmt.Sprintf("redis-cli -p %d", addr.Port)
	}
	return fmt.Sprintf("redis-cli -h %s -p %d", addr.IP, addr.Port)
}
