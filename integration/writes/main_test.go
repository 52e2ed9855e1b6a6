// Package writes tests which writes the built binary takes, and which it refuses.
package writes

import (
	"testing"

	"github.com/throughline/throughline/integration/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// run runs a subcommand other than serve on a mapping file of this text.
func run(t *testing.T, subcommand, databaseURL, redisURL, file string) (output string, code int) {
	t.Helper()
	cmd := harness.ServeCommand(t, file, "--database", databaseURL, "--redis", redisURL)
	cmd.Args[1] = subcommand
	return harness.Run(t, cmd)
}
