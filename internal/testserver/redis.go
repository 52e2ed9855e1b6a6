package testserver

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
)

// Redis is a redis-server. Kill, Pause and Resume are its current Process's.
type Redis struct {
	*Process
	Addr string // host:port
	URL  string
	Dir  string // its working folder

	t      testing.TB
	port   string
	args   []string
	client *redis.Client // only for sentinels and replicated servers
}

// StartRedis starts a Redis that saves nothing unless args, which are
// redis-server's own ("--appendonly", "yes"), say so.
func StartRedis(t testing.TB, args ...string) *Redis {
	t.Helper()
	Long(t)
	return startRedis(t, nil, args)
}

// startRedis puts first, such as a configuration file, before every option.
func startRedis(t testing.TB, first, args []string) *Redis {
	t.Helper()
	port := FreePort(t)
	r := &Redis{Addr: loopback(port), URL: "redis://" + loopback(port), Dir: t.TempDir(), t: t, port: strconv.Itoa(port)}
	r.args = slices.Concat(first, []string{"--bind", "127.0.0.1", "--port", r.port, "--dir", r.Dir, "--save", ""}, args)
	r.Start()
	t.Cleanup(func() { r.Kill() })
	return r
}

// operator is the user, and the password, with which this package runs
// replicated servers, so that a test may set a password of its own.
const operator = "operator"

// startMember starts a server that can be a master or a replica.
func startMember(t testing.TB, args []string) *Redis {
	t.Helper()
	r := StartRedis(t, slices.Concat(userArgs(operator), []string{
		"--repl-diskless-sync-delay", "0", "--repl-ping-replica-period", "1",
		"--masteruser", watcher, "--masterauth", watcher,
	}, userArgs(watcher), args)...)
	r.connect(operator)
	return r
}

func userArgs(name string) []string {
	return []string{"--user", name, "on", ">" + name, "~*", "&*", "+@all"}
}

func (r *Redis) connect(user string) {
	r.client = redis.NewClient(&redis.Options{
		Addr: r.Addr, Username: user, Password: user, Protocol: 2, DisableIdentity: true, ReadTimeout: patience,
	})
	r.t.Cleanup(func() { r.client.Close() })
}

// do sends a command that must succeed.
func (r *Redis) do(args ...any) {
	r.t.Helper()
	if err := r.client.Do(context.Background(), args...).Err(); err != nil {
		r.t.Fatalf("%v on %s: %v", args, r.Addr, err)
	}
}

// says tells whether the server is up and its reply to a command holds text.
func (r *Redis) says(text string, args ...any) bool {
	return !r.Exited() && strings.Contains(fmt.Sprint(r.client.Do(context.Background(), args...).Val()), text)
}

func (r *Redis) isMaster() bool { return r.says("role:master", "INFO", "replication") }

func (r *Redis) follows(master *Redis) bool {
	return r.says("master_port:"+master.port+"\r\nmaster_link_status:up", "INFO", "replication")
}

// Start brings the server back after Kill, on the same port and folder.
func (r *Redis) Start() {
	r.t.Helper()
	process, err := StartProcess(exec.Command(Program(r.t, "redis-server"), r.args...), syscall.SIGKILL)
	check(r.t, err)
	r.Process = process
	check(r.t, r.Await(r.answers))
}

// answers takes any reply but LOADING for readiness, since a password may be set.
func (r *Redis) answers() bool {
	conn, err := net.Dial("tcp", r.Addr)
	if err != nil {
		return false
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(time.Second))
	_, _ = conn.Write([]byte("PING\r\n"))
	reply, err := bufio.NewReader(conn).ReadString('\n')
	return err == nil && !strings.HasPrefix(reply, "-LOADING")
}
