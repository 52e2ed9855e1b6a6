package harness

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/throughline/throughline/internal/testserver"
)

// A Proxy is a running throughline. Kill (kill -9), Pause (SIGSTOP), Resume,
// Signal, Wait and Output are its current Process's. The test fails if any of
// its processes reports a data race or panics.
type Proxy struct {
	*testserver.Process
	Addr string // host:port

	t   testing.TB
	cmd *exec.Cmd
}

var (
	listening = regexp.MustCompile(`msg=listening addr=(\S+)\s`)
	crashed   = regexp.MustCompile(`(?m)^(WARNING: DATA RACE|panic:|fatal error:)`)
)

// ServeCommand prepares `throughline serve` with a mapping file of this text.
func ServeCommand(t testing.TB, mapping string, flags ...string) *exec.Cmd {
	t.Helper()
	cmd := Command(t, append([]string{"serve", "--config", "mapping.yaml"}, flags...)...)
	Check(t, os.WriteFile(filepath.Join(cmd.Dir, "mapping.yaml"), []byte(mapping), 0o600))
	return cmd
}

// Serve starts a proxy on a free port. The URLs override the mapping text's
// unless they are empty.
func Serve(t testing.TB, databaseURL, redisURL, mapping string) *Proxy {
	t.Helper()
	addr := "127.0.0.1:" + strconv.Itoa(testserver.FreePort(t))
	return Start(t, ServeCommand(t, mapping, "--listen", addr, "--database", databaseURL, "--redis", redisURL))
}

// Install runs `throughline install` with a mapping file of this text.
func Install(t testing.TB, databaseURL, redisURL, mapping string) {
	t.Helper()
	cmd := ServeCommand(t, mapping, "--database", databaseURL, "--redis", redisURL)
	cmd.Args[1] = "install"
	Succeed(t, cmd)
}

// Start runs a Command that serves, and waits until it listens.
func Start(t testing.TB, cmd *exec.Cmd) *Proxy {
	t.Helper()
	p := &Proxy{t: t, cmd: cmd}
	p.start()
	return p
}

// Restart kills the proxy if it still runs, and starts it anew. One from Serve
// keeps its address, so its clients reconnect.
func (p *Proxy) Restart() {
	p.t.Helper()
	p.Kill()
	p.start()
}

func (p *Proxy) start() {
	p.t.Helper()
	cmd := &exec.Cmd{Path: p.cmd.Path, Args: p.cmd.Args, Dir: p.cmd.Dir, Env: p.cmd.Env}
	process, err := testserver.StartProcess(cmd, syscall.SIGKILL)
	Check(p.t, err)
	Check(p.t, process.Await(func() bool { return listening.MatchString(process.Output()) }))
	addr := listening.FindStringSubmatch(process.Output())[1]
	p.Process = process
	if addr != p.Addr { // clients may be reading it
		p.Addr = addr
	}
	p.t.Cleanup(func() {
		process.Kill()
		if crashed.MatchString(process.Output()) {
			p.t.Errorf("the proxy at %s raced or crashed", addr)
		}
		if p.t.Failed() {
			p.t.Logf("output of the proxy at %s:\n%s", addr, process.Output())
		}
	})
}

// Terminate sends SIGTERM and returns the exit code.
func (p *Proxy) Terminate() int {
	p.Signal(syscall.SIGTERM)
	return p.Wait()
}

// Tool runs redis-cli or redis-benchmark against the proxy, and returns its output.
func (p *Proxy) Tool(name, stdin string, args ...string) string {
	p.t.Helper()
	host, port, err := net.SplitHostPort(p.Addr)
	Check(p.t, err)
	cmd := exec.Command(testserver.Program(p.t, name), append([]string{"-h", host, "-p", port}, args...)...)
	cmd.Stdin = strings.NewReader(stdin)
	return Succeed(p.t, cmd)
}

var reloaded = regexp.MustCompile(`reloaded.*\n`)

// Reload gives a proxy from Serve another mapping text, sends SIGHUP, and returns what it logs up to the outcome.
func (p *Proxy) Reload(mapping string) string {
	p.t.Helper()
	Check(p.t, os.WriteFile(filepath.Join(p.cmd.Dir, "mapping.yaml"), []byte(mapping), 0o600))
	before := len(p.Output())
	p.Signal(syscall.SIGHUP)
	Check(p.t, p.Await(func() bool { return reloaded.MatchString(p.Output()[before:]) }))
	return p.Output()[before:]
}
