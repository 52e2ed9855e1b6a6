// Package setup_test takes databases through init, check and serve, as a new user would.
package setup_test

import (
	"bytes"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v3"

	"github.com/throughline/throughline/integration/harness"
	"github.com/throughline/throughline/internal/testserver"
)

func TestMain(m *testing.M) { harness.Main(m) }

// initialize returns what an init command that must succeed prints.
func initialize(t *testing.T, cmd *exec.Cmd) (file, remarks string) {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); err != nil {
		t.Fatalf("init: %v\n%s", err, &stderr)
	}
	return stdout.String(), stderr.String()
}

// validate holds a mapping file against the JSON Schema.
func validate(t *testing.T, file string) {
	t.Helper()
	compiled, err := jsonschema.NewCompiler().Compile("../../mapping.schema.json")
	harness.Check(t, err)
	var value any
	harness.Check(t, yaml.Unmarshal([]byte(file), &value))
	harness.Check(t, compiled.Validate(value))
}

func freeAddr(t *testing.T) string { return fmt.Sprint("127.0.0.1:", testserver.FreePort(t)) }

// command prepares a subcommand on a mapping file, which listens on a free port unless it says where.
func command(t *testing.T, name, file string) *exec.Cmd {
	t.Helper()
	cmd := harness.Command(t, name, "--config", "mapping.yaml")
	harness.Check(t, os.WriteFile(filepath.Join(cmd.Dir, "mapping.yaml"), []byte(file), 0o600))
	if !strings.HasPrefix(file, "listen:") {
		cmd.Env = append(cmd.Env, "THROUGHLINE_LISTEN="+freeAddr(t))
	}
	return cmd
}

// finds runs check, which must print a line for each of wanted and no other finding.
// A wanted line begins with its severity, and … stands for any text.
func finds(t *testing.T, file string, wanted ...string) string {
	t.Helper()
	output, code := harness.Run(t, command(t, "check", file))
	matched := make([]bool, len(wanted))
	for line := range strings.Lines(output) {
		expected := !strings.HasPrefix(line, "error: ") && !strings.HasPrefix(line, "warning: ")
		for i, want := range wanted {
			if matches(line, want) {
				matched[i], expected = true, true
			}
		}
		if !expected {
			t.Errorf("unexpected %s", line)
		}
	}
	wantCode := 0
	for i, want := range wanted {
		if !matched[i] {
			t.Errorf("%q is missing from:\n%s", want, output)
		}
		if strings.HasPrefix(want, "error") {
			wantCode = 1
		}
	}
	if code != wantCode {
		t.Errorf("exit code %d, want %d:\n%s", code, wantCode, output)
	}
	return output
}

func matches(line, want string) bool {
	parts := strings.Split(want, "…")
	rest, ok := strings.CutPrefix(line, parts[0])
	for i := 1; ok && i < len(parts); i++ {
		_, rest, ok = strings.Cut(rest, parts[i])
	}
	return ok
}

// mend runs the SQL that check's output gives as fixes.
func mend(db *harness.Database, output string) {
	for line := range strings.Lines(output) {
		for _, lead := range []string{"run: ", "as with: "} {
			if _, statement, ok := strings.Cut(line, lead); ok {
				db.Run(statement)
			}
		}
	}
}

func lacks(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if strings.Contains(text, part) {
			t.Errorf("%q is in:\n%s", part, text)
		}
	}
}

// as returns a database's URL for another user.
func as(t *testing.T, db *harness.Database, user, password string) string {
	t.Helper()
	u, err := url.Parse(db.URL)
	harness.Check(t, err)
	u.User = url.UserPassword(user, password)
	return u.String()
}
