package testserver

import (
	"bufio"
	"net"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

// Redis is a redis-server. Kill, Pause and Resume are its current Process's.
type Redis struct {
	*Process
	Addr string // host:port
	URL  string
	Dir  string // its working folder

	t    testing.TB
	args []string
}

// StartRedis starts a Redis that saves nothing unless args, which are
// redis-server's own ("--appendonly", "yes"), say so.
func StartRedis(t testing.TB, args ...string) *Redis {
	t.Helper()
	port := FreePort(t)
	r := &Redis{Addr: loopback(port), URL: "redis://" + loopback(port), Dir: t.TempDir(), t: t}
	r.args = append([]string{"--bind", "127.0.0.1", "--port", strconv.Itoa(port), "--dir", r.Dir, "--save", ""}, args...)
	r.Start()
	t.Cleanup(func() { r.Kill() })
	return r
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
