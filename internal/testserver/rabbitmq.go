package testserver

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

// RabbitMQ is a rabbitmq-server.
type RabbitMQ struct {
	*Process
	Addr, TLSAddr string // host:port; guest logs in with the password guest
	Certificate   *Certificate

	t   testing.TB
	dir string
	env []string
}

// StartRabbitMQ starts a server, and an Erlang port mapper of its own.
func StartRabbitMQ(t testing.TB) *RabbitMQ {
	t.Helper()
	Long(t)
	r := &RabbitMQ{Addr: loopback(FreePort(t)), TLSAddr: loopback(FreePort(t)), Certificate: NewCertificate(t), t: t, dir: t.TempDir()}
	mapperPort := FreePort(t)
	mapper, err := StartProcess(exec.Command(Program(t, "epmd"), "-address", "127.0.0.1", "-port", strconv.Itoa(mapperPort)), syscall.SIGKILL)
	check(t, err)
	t.Cleanup(mapper.Kill)
	check(t, mapper.Await(func() bool { return probe(mapperPort) != nil }))

	file := func(name, content string) string {
		path := filepath.Join(r.dir, name)
		check(t, os.WriteFile(path, []byte(content), 0o600))
		return path
	}
	r.env = append(os.Environ(),
		"HOME="+r.dir, "ERL_EPMD_ADDRESS=127.0.0.1", fmt.Sprint("ERL_EPMD_PORT=", mapperPort),
		// These also reach the second Erlang that the server runs to start a port mapper.
		"ERL_AFLAGS=-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}",
		"RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS=+S 1:1 +stbt u", "ERL_CRASH_DUMP_SECONDS=0",
		"RUNNING_UNDER_SYSTEMD=true", // the script then becomes the server, and not its parent
		"RABBITMQ_NODENAME=rabbit@localhost", fmt.Sprint("RABBITMQ_DIST_PORT=", FreePort(t)),
		"RABBITMQ_MNESIA_BASE="+filepath.Join(r.dir, "data"), "RABBITMQ_LOG_BASE="+r.dir, "RABBITMQ_LOGS=-",
		"RABBITMQ_CONF_ENV_FILE="+filepath.Join(r.dir, "none"), "RABBITMQ_ADVANCED_CONFIG_FILE="+filepath.Join(r.dir, "none.config"),
		"RABBITMQ_ENABLED_PLUGINS_FILE="+file("plugins", "[]."),
		"RABBITMQ_CONFIG_FILE="+file("rabbitmq.conf", fmt.Sprintf(
			"listeners.tcp.1 = %s\nlisteners.ssl.1 = %s\nssl_options.certfile = %s\nssl_options.keyfile = %s\nssl_options.verify = verify_none\n",
			r.Addr, r.TLSAddr, r.Certificate.CertFile, r.Certificate.KeyFile)),
	)
	r.start()
	t.Cleanup(func() { r.Kill() })
	return r
}

func (r *RabbitMQ) start() {
	r.t.Helper()
	// Debian's program on the PATH is a wrapper that changes to the service's user and folders.
	program := "/usr/lib/rabbitmq/bin/rabbitmq-server"
	if _, err := os.Stat(program); err != nil {
		program = Program(r.t, "rabbitmq-server")
	}
	cmd := exec.Command(program)
	cmd.Dir, cmd.Env = r.dir, r.env
	process, err := StartProcess(cmd, syscall.SIGKILL)
	check(r.t, err)
	r.Process = process
	ready := func() bool { return strings.Contains(r.Output(), "Server startup complete") }
	for range 3 { // Erlang takes far longer to start than the other servers
		if poll(func() bool { return r.Exited() || ready() }) {
			break
		}
	}
	check(r.t, r.Await(ready))
}
