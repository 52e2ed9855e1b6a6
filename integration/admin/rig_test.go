// Package admin tests the built binary's metrics, health checks and status page.
package admin

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/throughline/throughline/integration/harness"
	"github.com/throughline/throughline/internal/testserver"
)

func TestMain(m *testing.M) { harness.Main(m) }

const (
	usersTable = "CREATE TABLE users (id bigint PRIMARY KEY, name varchar(40), visits int NOT NULL DEFAULT 0, CHECK (visits < 100))"
	usersRows  = "INSERT INTO users VALUES (1, 'Lovelace', 0), (2, 'Turing', 0)"
	mappings   = `
admin: 127.0.0.1:0
mappings:
  - {key: "name:{id}", table: users, value: name, ttl: 1h}
  - {key: "visits:{id}", table: users, value: visits}
`
	users = `
users:
  - {password: open sesame}
  - {name: reports, password: "pä:ss", keys: ["visits:*"]}
`
)

var writingBehind = "write_behind: {volatile: true}\n" + strings.Replace(mappings, "ttl: 1h", "ttl: 1h, write: behind", 1)

// A site is a proxy's admin address.
type site struct {
	t    *testing.T
	addr string
}

var adminListening = regexp.MustCompile(`msg="admin listening" addr=\S+:(\d+)\s`)

func siteOf(t *testing.T, p *testserver.Process) site {
	t.Helper()
	harness.Check(t, p.Await(func() bool { return adminListening.MatchString(p.Output()) }))
	return site{t, "127.0.0.1:" + adminListening.FindStringSubmatch(p.Output())[1]}
}

func serve(t *testing.T, databaseURL, redisURL, file string) (*harness.Proxy, site) {
	t.Helper()
	p := harness.Serve(t, databaseURL, redisURL, file)
	return p, siteOf(t, p.Process)
}

func (s site) url(path string) string { return "http://" + s.addr + path }

type option func(*http.Request)

func as(name, password string) option {
	return func(r *http.Request) { r.SetBasicAuth(name, password) }
}
func method(name string) option { return func(r *http.Request) { r.Method = name } }
func host(name string) option   { return func(r *http.Request) { r.Host = name } }

func (s site) get(path string, options ...option) (code int, body string) {
	s.t.Helper()
	request, err := http.NewRequestWithContext(s.t.Context(), http.MethodGet, s.url(path), nil)
	harness.Check(s.t, err)
	for _, o := range options {
		o(request)
	}
	response, err := http.DefaultClient.Do(request)
	harness.Check(s.t, err)
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	harness.Check(s.t, err)
	return response.StatusCode, string(data)
}

func (s site) expect(want int, path string, options ...option) string {
	s.t.Helper()
	code, body := s.get(path, options...)
	if code != want {
		s.t.Errorf("%s answered %d, want %d: %.200s", path, code, want, body)
	}
	return body
}

// metrics returns the series without their prefix, as in queue_depth{queue="write_behind"}.
func (s site) metrics() map[string]float64 {
	s.t.Helper()
	series := map[string]float64{}
	for line := range strings.Lines(s.expect(http.StatusOK, "/metrics")) {
		if line, ok := strings.CutPrefix(strings.TrimSpace(line), "throughline_"); ok {
			cut := strings.LastIndex(line, " ")
			value, err := strconv.ParseFloat(line[cut+1:], 64)
			harness.Check(s.t, err)
			series[line[:cut]] = value
		}
	}
	return series
}

// await waits until one scrape meets all conditions: "series = 1", with < or >, or "series absent".
func (s site) await(conditions ...string) {
	s.t.Helper()
	var last map[string]float64
	met := false
	defer func() {
		if !met {
			s.t.Log(last)
		}
	}()
	testserver.Eventually(s.t, strings.Join(conditions, ", "), func() bool {
		last = s.metrics()
		for _, condition := range conditions {
			var name, relation string
			var bound float64
			_, _ = fmt.Sscan(condition, &name, &relation, &bound)
			value, present := last[name]
			if !map[string]bool{"=": present && value == bound, "<": present && value < bound, ">": present && value > bound, "absent": !present}[relation] {
				return false
			}
		}
		return true
	})
	met = true
}

// through returns the database's URL by way of a new link.
func through(t *testing.T, db *harness.Database, addr string) (string, *testserver.Link) {
	link := testserver.NewLink(t, addr)
	return strings.Replace(db.URL, addr, link.Addr, 1), link
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	harness.Check(t, err)
	return string(data)
}
