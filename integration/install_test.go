package integration

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/throughline/throughline/integration/harness"
)

func TestInstallAndUninstall(t *testing.T) {
	t.Parallel()
	db := harness.SQLite(t, "CREATE TABLE users (id integer PRIMARY KEY)")
	command := func(settings string, args ...string) *exec.Cmd {
		file := filepath.Join(t.TempDir(), "mapping.yaml")
		harness.Check(t, os.WriteFile(file, []byte(settings), 0o600))
		return harness.Command(t, append(args, "--config", file, "--database", db.URL)...)
	}
	const (
		withFeed  = "changes: triggers\nmappings: [{key: 'u:{id}', table: users}]"
		another   = "mappings: [{key: 'u:{id}', table: gone}]"
		installed = "SELECT count(*) FROM sqlite_schema WHERE name LIKE 'throughline%'"
	)
	script, err := command(withFeed, "install", "--print").Output()
	harness.Check(t, err)
	db.Expect(installed, "0")
	db.Run(string(script))
	harness.Contains(t, harness.Succeed(t, command(withFeed, "install")), "nothing to do")

	db.Run("INSERT INTO throughline_dead_letters (kind, size, error, died) VALUES ('x', 0, '', 0)")
	all := db.Value(installed)
	output, code := harness.Run(t, command(another, "uninstall"))
	if harness.Contains(t, output, "dead letters (1)", "--force"); code == 0 {
		t.Error("uninstall succeeded despite a dead letter")
	}
	harness.Contains(t, harness.Succeed(t, command(another, "uninstall", "--force", "--print")), "DROP TRIGGER")
	db.Expect(installed, all)
	harness.Succeed(t, command(another, "uninstall", "--force"))
	db.Expect(installed, "0")
}
