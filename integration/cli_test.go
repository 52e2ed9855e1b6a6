package integration

import (
	"fmt"
	"net"
	"strings"
	"syscall"
	"testing"

	"github.com/throughline/throughline/integration/harness"
	"github.com/throughline/throughline/internal/testserver"
)

func TestVersion(t *testing.T) {
	if words := strings.Fields(harness.Succeed(t, harness.Command(t, "version"))); len(words) != 2 || words[0] != "throughline" {
		t.Errorf("version printed %q", words)
	}
}

func TestFlagsBeatVariablesWhichBeatTheFile(t *testing.T) {
	named := func(name string) string {
		return harness.SQLite(t, shopTables, "UPDATE users SET name = '"+name+"'").URL
	}
	file := "SHOP=" + named("file")
	variable := "THROUGHLINE_DATABASE=" + named("variable")
	for want, c := range map[string]struct{ env, flags []string }{
		"file":     {env: []string{file}},
		"variable": {env: []string{file, variable}},
		"flag":     {env: []string{file, variable}, flags: []string{"--database", named("flag")}},
	} {
		cmd := harness.ServeCommand(t, "listen: 127.0.0.1:0\ndatabase: ${SHOP}"+shopMapping, c.flags...)
		cmd.Env = append(cmd.Env, c.env...)
		harness.Start(t, cmd).Client().Expect("GET user:1:name", want)
	}
}

func TestMistakesAtStart(t *testing.T) {
	const password = "hunter2"
	shop := harness.Postgres(t, shopTables)
	busy := harness.Serve(t, shop.URL, "", shopMapping).Addr
	nobody := fmt.Sprint("127.0.0.1:", testserver.FreePort(t))
	file := func(lines ...string) string {
		return "database: " + shop.URL + "\nmappings:\n  - " + strings.Join(lines, "\n    ") + "\n"
	}
	good := file(`key: "user:{id}"`, "table: users")

	for _, c := range []struct {
		name, file string
		flags      []string
		want       []string
	}{
		{"no file", good, []string{"--config", "absent.yaml"}, []string{"absent.yaml", "no such file"}},
		{"not YAML", file(`key: "user:{id}`), nil, []string{"mapping.yaml"}},
		{"unknown setting", file(`key: "user:{id}"`, "table: users", "readonly: true"), nil, []string{"mapping.yaml:5", "readonly", "read_only"}},
		{"unknown table", file(`key: "user:{id}"`, "table: user"), nil, []string{"mapping.yaml:4", "users"}},
		{"unknown column", file(`key: "user:{id}"`, "table: users", "value: emial"), nil, []string{"mapping.yaml:5", "emial", "email"}},
		{"key not unique", file(`key: "user:{name}"`, "table: users"), nil, []string{"mapping.yaml:3", "name", "unique"}},
		{"unset variable", "database: ${NO_SUCH_VARIABLE}" + shopMapping, nil, []string{"mapping.yaml:1", "NO_SUCH_VARIABLE"}},
		{"address in use", good, []string{"--listen", busy}, []string{busy, "--listen"}},
		{"database away", good, []string{"--database", "postgres://app:" + password + "@" + nobody + "/shop"}, []string{nobody, "refused"}},
		{"database URL broken", good, []string{"--database", "postgres://app:" + password + "%@" + nobody + "/shop"}, []string{"URL"}},
		{"database unknown", good, []string{"--database", "oracle://app:" + password + "@" + nobody}, []string{"postgres://", "sqlite:"}},
		{"no SQLite file", good, []string{"--database", "sqlite:absent.db"}, []string{"absent.db"}},
		{"Redis URL broken", good, []string{"--redis", "redis://:" + password + "%@" + nobody}, []string{"redis"}},
	} {
		t.Run(c.name, func(t *testing.T) {
			cmd := harness.ServeCommand(t, c.file, c.flags...)
			cmd.Env = append(cmd.Env, "THROUGHLINE_LISTEN=127.0.0.1:0")
			output, code := harness.Run(t, cmd)
			if code != 1 || strings.Contains(output, password) {
				t.Errorf("want exit code 1 and no password, got %d and:\n%s", code, output)
			}
			harness.Contains(t, output, c.want...)
		})
	}
}

func TestSignalsFinishAWriteInFlight(t *testing.T) {
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGINT} {
		t.Run(signal.String(), func(t *testing.T) {
			db, server := harness.Postgres(t, shopTables), testserver.SharedPostgres(t)
			link := testserver.NewLink(t, server.Addr)
			p := harness.Serve(t, strings.Replace(db.URL, server.Addr, link.Addr, 1), testserver.StartRedis(t).URL, shopMapping)
			p.Client().Expect("PING", "PONG") // an idle connection must not hold up the exit

			c, reply := p.Client(), make(chan string, 1)
			held, release := link.Hold("in-flight")
			go func() { reply <- c.Reply("SET user:1:name in-flight") }()
			select {
			case <-held:
			case early := <-reply:
				t.Fatalf("SET = %q before it reached the database", early)
			}
			p.Signal(signal)
			testserver.Eventually(t, "the proxy to stop accepting", func() bool {
				conn, err := net.Dial("tcp", p.Addr)
				if err == nil {
					conn.Close()
				}
				return err != nil
			})
			release()

			if got, code := <-reply, p.Wait(); got != "OK" || code != 0 {
				t.Errorf("SET = %q and exit code %d, want OK and 0", got, code)
			}
			db.Expect("SELECT name FROM users WHERE id = 1", "in-flight")
		})
	}
}
