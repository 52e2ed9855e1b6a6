package release

import (
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"go.yaml.in/yaml/v3"

	"github.com/throughline/throughline/integration/harness"
	"github.com/throughline/throughline/internal/testserver"
)

type service struct {
	Command, Ports, Volumes []string
	Environment             map[string]string
}

// mounted returns the file of the checkout that the service sees at target.
func (s service) mounted(t *testing.T, target string) string {
	t.Helper()
	for _, volume := range s.Volumes {
		parts := strings.Split(volume, ":")
		if rest, ok := strings.CutPrefix(target, parts[1]); ok {
			file, err := filepath.Abs(filepath.Join(root, parts[0], rest))
			harness.Check(t, err)
			return file
		}
	}
	t.Fatalf("nothing is mounted at %s", target)
	return ""
}

// withDefaults expands ${NAME:-default} as Compose does when NAME is unset.
func withDefaults(text string) string {
	return os.Expand(text, func(variable string) string {
		_, fallback, _ := strings.Cut(variable, ":-")
		return fallback
	})
}

// TestCompose runs each service's command as a process, with the file's settings and mounts.
func TestCompose(t *testing.T) {
	var file struct{ Services map[string]service }
	harness.Check(t, yaml.Unmarshal([]byte(withDefaults(read(t, root, "compose.yaml"))), &file))
	for name, s := range file.Services {
		for _, port := range s.Ports {
			if !strings.HasPrefix(port, "127.0.0.1:") {
				t.Errorf("%s publishes %s beyond loopback", name, port)
			}
		}
	}

	postgres := file.Services["postgres"]
	settings := slices.DeleteFunc(postgres.Command[1:], func(arg string) bool { return arg == "-c" })
	db := harness.PostgresOn(t, testserver.StartPostgres(t, settings...), read(t, postgres.mounted(t, "/docker-entrypoint-initdb.d/shop.sql")))
	shared := testserver.StartRedis(t, file.Services["redis"].Command[1:]...)
	admin := freeAddr(t)
	command := func(name string, args ...string) *exec.Cmd {
		s := file.Services[name]
		cmd := harness.Command(t, args...)
		for variable, value := range s.Environment {
			cmd.Env = append(cmd.Env, variable+"="+value)
		}
		cmd.Env = append(cmd.Env, "THROUGHLINE_CONFIG="+s.mounted(t, s.Environment["THROUGHLINE_CONFIG"]),
			"THROUGHLINE_DATABASE="+db.URL, "THROUGHLINE_REDIS="+shared.URL, "THROUGHLINE_LISTEN=127.0.0.1:0", "THROUGHLINE_ADMIN="+admin)
		return cmd
	}

	for range 2 { // as each `up` does
		harness.Succeed(t, command("install", file.Services["install"].Command...))
	}
	harness.Succeed(t, command("proxy", "check"))
	p := harness.Start(t, command("proxy", file.Services["proxy"].Command...))
	harness.Succeed(t, command("proxy", "healthcheck"))

	page, err := http.Get("http://default:throughline@" + admin + "/")
	harness.Check(t, err)
	page.Body.Close()
	if page.StatusCode != http.StatusOK {
		t.Errorf("the status page gave %s", page.Status)
	}

	harness.Contains(t, p.Client().Reply("GET user:1"), "NOAUTH")
	client := p.ClientWith(redis.Options{Password: "throughline", MaxRetries: -1})
	client.Expect("GET user:1", `{"id":1,"name":"Ada","email":"ada@example.com","visits":0}`)
	client.Expect("DECR stock:1", "9")
	db.Expect("SELECT stock FROM products WHERE id = 1", "9")
	testserver.Eventually(t, "the proxy follows the feed", func() bool { return strings.Contains(p.Output(), "following the change feed") })
	db.Run("UPDATE users SET name = 'Grace' WHERE id = 1")
	testserver.Eventually(t, "the feed reports the update", func() bool { return client.Reply("GET user:1:name") == "Grace" })
}
