package setup_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/throughline/throughline/integration/harness"
	"github.com/throughline/throughline/internal/testserver"
)

// readmeCommands returns the shell commands of "Run it on your database", with their comments.
func readmeCommands(t *testing.T) (lines []string) {
	readme, err := os.ReadFile("../../README.md")
	harness.Check(t, err)
	_, section, _ := strings.Cut(string(readme), "## Run it on your database")
	section, _, _ = strings.Cut(section, "\n## ")
	for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)\n```").FindAllStringSubmatch(section, -1) {
		lines = append(lines, strings.Split(block[1], "\n")...)
	}
	return lines
}

func TestReadmeCommands(t *testing.T) {
	t.Parallel()
	const ada = "INSERT INTO users VALUES (1, 'ada@example.com', 'Ada')"
	for name, open := range map[string]func(*testing.T) *harness.Database{
		"postgres log": func(t *testing.T) *harness.Database {
			return harness.PostgresOn(t, testserver.StartPostgres(t, "wal_level=logical"), users, ada)
		},
		"postgres triggers": func(t *testing.T) *harness.Database { return harness.Postgres(t, users, ada) },
		"mariadb log":       func(t *testing.T) *harness.Database { return harness.MySQL(t, users, ada) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, feed, _ := strings.Cut(name, " ")
			followReadme(t, open(t), server == "postgres", feed)
		})
	}
}

var shownReply = regexp.MustCompile(`# (".*")`)

func followReadme(t *testing.T, db *harness.Database, postgres bool, feed string) {
	program, addr := harness.Command(t), freeAddr(t)
	_, port, _ := strings.Cut(addr, ":")
	ports := strings.NewReplacer("-p 6380", "--no-raw -p "+port, "127.0.0.1:6381", freeAddr(t))
	shell := func(line string) *exec.Cmd {
		cmd := exec.Command("sh", "-c", "exec "+ports.Replace(line))
		cmd.Dir = program.Dir
		cmd.Env = append(program.Environ(), "PATH="+filepath.Dir(program.Path)+":"+os.Getenv("PATH"), "DATABASE_URL="+db.URL, "THROUGHLINE_LISTEN="+addr)
		return cmd
	}
	for _, line := range readmeCommands(t) {
		switch shown := shownReply.FindStringSubmatch(line); {
		case strings.HasPrefix(line, "export DATABASE_URL="):
		case strings.HasPrefix(line, "throughline serve"):
			path := filepath.Join(program.Dir, "shop.yaml")
			file, err := os.ReadFile(path)
			harness.Check(t, err)
			harness.Contains(t, string(file), "\ndatabase: ${DATABASE_URL}\n", "\nchanges: "+feed+"\n")
			harness.Check(t, os.WriteFile(path, []byte(onlyByFeed(string(file))), 0o600))
			awaitFollowing(t, harness.Start(t, shell(line)))
		case strings.HasPrefix(line, "psql"):
			db.Expect("SELECT name FROM users", "Grace")
			if postgres {
				harness.Succeed(t, shell(line))
			} else {
				db.Run(strings.Split(line, `"`)[3])
			}
		case shown != nil:
			testserver.Eventually(t, line, func() bool { return strings.TrimSpace(harness.Succeed(t, shell(line))) == shown[1] })
		default:
			harness.Succeed(t, shell(line))
		}
	}
	db.Expect("SELECT name FROM users", "Joan")
}
