package integration

import (
	"crypto/tls"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/throughline/throughline/integration/harness"
	"github.com/throughline/throughline/internal/testserver"
)

const secret = "s3cr3t-word"

func keepsSecret(t *testing.T, text string) {
	t.Helper()
	if strings.Contains(text, secret) {
		t.Errorf("a password is shown in:\n%s", text)
	}
}

func TestTLSAndUsers(t *testing.T) {
	db, server, client := harness.SQLite(t, shopTables), testserver.NewCertificate(t), testserver.NewCertificate(t)
	config := filepath.Join(filepath.Dir(server.CertFile), "mapping.yaml")
	harness.Check(t, os.WriteFile(config, fmt.Appendf(nil, `%s
users: [{name: app, password: %s}]
tls: {cert: cert.pem, key: key.pem, client_ca: %q}
limits: {auth_timeout: 3s}`, shopMapping, secret, client.CertFile), 0o600))
	p := harness.Start(t, harness.Command(t, "serve", "--config", config, "--listen", "127.0.0.1:0", "--database", db.URL))
	silent := dialRaw(t, p) // never shakes hands, and must hold up nobody

	connect := func(password string, certificates ...tls.Certificate) harness.Client {
		return p.ClientWith(redis.Options{
			Username: "app", Password: password, MaxRetries: -1, ReadTimeout: -1,
			TLSConfig: &tls.Config{RootCAs: server.Pool, Certificates: certificates},
		})
	}
	good := connect(secret, client.Pair)
	good.Expect("SET user:1:name Grace", "OK")
	good.Expect("ACL WHOAMI", "app")
	harness.Contains(t, connect(secret+"!", client.Pair).Reply("PING"), "WRONGPASS")
	harness.Contains(t, connect(secret).Reply("PING"), "(error)")
	harness.Contains(t, connect(secret, server.Pair).Reply("PING"), "(error)")
	harness.Contains(t, p.Tool("redis-cli", "", "--tls", "--cacert", server.CertFile, "--cert", client.CertFile, "--key", client.KeyFile,
		"--user", "app", "--pass", secret, "GET", "user:1:name"), "Grace")

	// More than the sockets hold is written before anything is read.
	value, pipe := strings.Repeat("x", 256<<10), good.Pipeline()
	for range 64 {
		pipe.Echo(t.Context(), value)
	}
	replies, err := pipe.Exec(t.Context())
	harness.Check(t, err)
	for i, reply := range replies {
		if reply.(*redis.StringCmd).Val() != value {
			t.Fatalf("reply %d is damaged", i)
		}
	}

	_, err = io.ReadAll(silent)
	harness.Check(t, err)
	if code := p.Terminate(); code != 0 {
		t.Errorf("exit code %d", code)
	}
	keepsSecret(t, p.Output())
}

func TestOpenAddressNeedsASetting(t *testing.T) {
	// The database is missing, so that no run goes on to listen.
	const mapping = "listen: 0.0.0.0:0\ndatabase: sqlite:no/such.db\n" + shopMapping
	refusal := []string{"users", "allow_unauthenticated", "--allow-unauthenticated", "THROUGHLINE_ALLOW_UNAUTHENTICATED"}
	output, _ := harness.Run(t, harness.ServeCommand(t, mapping))
	harness.Contains(t, output, refusal...)
	output, _ = harness.Run(t, harness.Command(t, "demo", "--listen", ":0"))
	harness.Contains(t, output, refusal...)

	byVariable := harness.ServeCommand(t, mapping)
	byVariable.Env = append(byVariable.Env, "THROUGHLINE_ALLOW_UNAUTHENTICATED=true")
	for _, cmd := range []*exec.Cmd{
		byVariable,
		harness.ServeCommand(t, mapping, "--allow-unauthenticated"),
		harness.ServeCommand(t, mapping+"allow_unauthenticated: true"),
		harness.ServeCommand(t, mapping+"users: [{password: x}]"),
	} {
		output, _ := harness.Run(t, cmd)
		harness.Contains(t, output, "opening the database")
	}
}

func TestRedisWithTLSAndPassword(t *testing.T) {
	db, cert, port := harness.SQLite(t, shopTables), testserver.NewCertificate(t), strconv.Itoa(testserver.FreePort(t))
	testserver.StartRedis(t, "--requirepass", secret, "--tls-port", port, "--tls-auth-clients", "no",
		"--tls-cert-file", cert.CertFile, "--tls-key-file", cert.KeyFile)
	serve := func(password string, env ...string) *harness.Proxy {
		cmd := harness.ServeCommand(t, shopMapping, "--listen", "127.0.0.1:0", "--database", db.URL, "--redis", "rediss://:"+password+"@127.0.0.1:"+port)
		cmd.Env = append(cmd.Env, env...)
		return harness.Start(t, cmd)
	}
	trust := "SSL_CERT_FILE=" + cert.CertFile
	good := serve(secret, trust)
	client := good.Client()
	client.Expect("SET user:1:name Grace", "OK")
	client.Expect("GET user:1:name", "Grace")
	client.Expect("RPUSH plain a b", "2")
	keepsSecret(t, good.Output()+client.Reply("INFO")+client.Reply("CONFIG GET *"))

	for cause, p := range map[string]*harness.Proxy{"WRONGPASS": serve(secret+"2", trust), "certificate": serve(secret)} {
		reply := p.Client().Reply("LLEN plain")
		harness.Contains(t, reply, "(error)")
		testserver.Eventually(t, "the log tells of "+cause, func() bool { return strings.Contains(p.Output(), cause) })
		keepsSecret(t, p.Output()+reply)
	}
}

func TestPostgresWithTLSAndPassword(t *testing.T) {
	server, cert := testserver.StartPostgres(t), testserver.NewCertificate(t)
	db := harness.PostgresOn(t, server, shopTables, "SET password_encryption = 'scram-sha-256'; CREATE ROLE app LOGIN PASSWORD '"+secret+"'",
		"GRANT ALL ON users TO app", "ALTER SYSTEM SET ssl = on")
	server.WriteFile(t, "server.crt", cert.CertPEM)
	server.WriteFile(t, "server.key", cert.KeyPEM)
	server.WriteFile(t, "pg_hba.conf", []byte("hostssl all app 127.0.0.1/32 scram-sha-256\nhost all postgres 127.0.0.1/32 trust\n"))
	server.Kill()
	server.Start()
	url := func(password string, authority *testserver.Certificate) string {
		return strings.NewReplacer("postgres@", "app:"+password+"@", "disable", "verify-full&sslrootcert="+authority.CertFile).Replace(db.URL)
	}

	p := harness.Serve(t, url(secret, cert), "", shopMapping)
	p.Client().Expect("INCR user:12:visits", "6")
	for cause, bad := range map[string]string{
		"password authentication failed": url(secret+"2", cert),
		"certificate":                    url(secret, testserver.NewCertificate(t)),
		"percent-encode":                 url(secret+"/#", cert),
	} {
		output, _ := harness.Run(t, harness.ServeCommand(t, shopMapping, "--listen", "127.0.0.1:0", "--database", bad))
		harness.Contains(t, output, cause)
		keepsSecret(t, output)
	}
	server.Kill()
	reply := p.Client().Reply("GET user:1")
	harness.Contains(t, reply, "TRYAGAIN")
	keepsSecret(t, reply+p.Output())
}

func TestBehindPgBouncer(t *testing.T) {
	const clients, rounds = 16, 25
	db := harness.Postgres(t, shopTables)
	pooled := testserver.StartPgBouncer(t, testserver.SharedPostgres(t)).URL(db.URL)
	shared := testserver.StartRedis(t).URL
	proxies := []harness.Client{harness.Serve(t, pooled, shared, shopMapping).Client(), harness.Serve(t, db.URL, shared, shopMapping).Client()}
	var running sync.WaitGroup
	for i := range clients {
		running.Go(func() {
			writer, id := proxies[0], 100+i
			for round := range rounds {
				name := fmt.Sprintf("%d-%d", id, round)
				writer.Expect(fmt.Sprintf("MSET user:%d:name %s", id, name), "OK")
				writer.Expect(fmt.Sprintf("INCR user:%d:visits", id), strconv.Itoa(round+1))
				writer.Expect(fmt.Sprintf("SET user:%d:email %s@example.com", id, name), "OK")
				writer.Expect(fmt.Sprintf("GET email:%s@example.com", name), strconv.Itoa(id))
				if err := writer.Incr(t.Context(), "user:1:visits").Err(); err != nil {
					t.Error(err)
				}
				// Both routes name one database, and so share its entries.
				proxies[round%2].Expect(fmt.Sprintf("GET user:%d:name", id), name)
			}
		})
	}
	running.Wait()
	db.Expect("SELECT visits FROM users WHERE id = 1", strconv.Itoa(clients*rounds))
}
