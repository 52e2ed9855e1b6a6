package harness

import (
	"fmt"
	"os"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/throughline/throughline/internal/testserver"
)

// Machine describes what a measurement ran on.
func Machine(db *Database, server *testserver.Redis) string {
	client := redis.NewClient(&redis.Options{Addr: server.Addr})
	defer client.Close()
	cpu := runtime.GOARCH
	info, _ := os.ReadFile("/proc/cpuinfo") // Linux only
	if model := regexp.MustCompile(`model name\s*: (.+)`).FindSubmatch(info); model != nil {
		cpu = string(model[1])
	}
	return fmt.Sprintf("Everything shares %d cores (%s, %s): Postgres %s with fsync %s, Redis %s, %s", runtime.NumCPU(), cpu, runtime.GOOS,
		strings.Fields(db.Value("SHOW server_version"))[0], db.Value("SHOW fsync"),
		client.InfoMap(db.t.Context(), "server").Item("Server", "redis_version"), runtime.Version())
}

// Publish replaces the figures that command wrote into a page of docs/, and the
// page's chart unless svg is nil. It is for a package directly under integration/.
func Publish(t testing.TB, page, command, figures string, svg []byte) {
	page = "../../docs/" + page
	begin, end := "<!-- "+command+" -->\n", "<!-- end -->"
	text, err := os.ReadFile(page + ".md")
	Check(t, err)
	before, rest, _ := strings.Cut(string(text), begin)
	_, after, found := strings.Cut(rest, end)
	if !found {
		t.Fatalf("%s.md lacks the marks %q and %q", page, begin, end)
	}
	Check(t, os.WriteFile(page+".md", []byte(before+begin+"\n"+figures+"\n"+end+after), 0o644))
	if svg != nil {
		Check(t, os.WriteFile(page+".svg", svg, 0o644))
	}
}
