package release

import (
	"fmt"
	"strings"
	"testing"

	"github.com/throughline/throughline/integration/harness"
	"github.com/throughline/throughline/internal/testserver"
)

func unhealthy(t *testing.T, admin string, want ...string) {
	t.Helper()
	output, code := harness.Run(t, harness.Command(t, "healthcheck", "--admin", admin))
	if code != 1 { // the only code of failure that Docker allows
		t.Errorf("exit code %d, want 1", code)
	}
	harness.Contains(t, output, want...)
}

func TestHealthcheck(t *testing.T) {
	db, certificate := harness.SQLite(t, "CREATE TABLE users (id integer PRIMARY KEY)"), testserver.NewCertificate(t)
	admin := freeAddr(t)
	p := harness.Serve(t, db.URL, "", fmt.Sprintf(`
admin: %s
users: [{name: app, password: secret}]
tls: {cert: %[2]q, key: %[3]q, client_ca: %[2]q}
mappings: [{key: "user:{id}", table: users}]`, admin, certificate.CertFile, certificate.KeyFile))

	port := strings.TrimPrefix(admin, "127.0.0.1")
	for _, spelling := range []string{admin, port, "0.0.0.0" + port, "localhost" + port} {
		cmd := harness.Command(t, "healthcheck")
		cmd.Env = append(cmd.Env, "THROUGHLINE_ADMIN="+spelling, "HTTP_PROXY=http://"+freeAddr(t))
		harness.Succeed(t, cmd)
	}

	p.Pause()
	unhealthy(t, admin, "no answer from "+admin, "deadline exceeded")
	p.Kill()
	unhealthy(t, admin, "no answer from "+admin, "refused")
	unhealthy(t, "off", "give --admin")
}
