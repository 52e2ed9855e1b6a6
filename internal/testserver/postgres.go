package testserver

import (
	"database/sql"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	_ "github.com/lib/pq" // the "postgres" driver
)

// Postgres is a Postgres server whose superuser, postgres, needs no password.
type Postgres struct {
	Addr string // host:port

	t         testing.TB // nil for the shared server
	bin, dir  string
	owner     *syscall.Credential // nil unless the tests run as root
	args      []string
	process   *Process
	databases atomic.Int64
	cleanups  []func()
}

var postgresDefaults = []string{
	"listen_addresses=127.0.0.1", "unix_socket_directories=", "max_connections=300",
	"fsync=off", "shared_buffers=32MB", "dynamic_shared_memory_type=mmap",
}

// StartPostgres starts a server for this test alone. Settings are "name=value";
// fsync is off unless one of them sets it.
func StartPostgres(t testing.TB, settings ...string) *Postgres {
	t.Helper()
	p := &Postgres{t: t}
	t.Cleanup(p.remove)
	check(t, p.create(settings))
	return p
}

var shared struct {
	inMain bool
	once   sync.Once
	server Postgres
	err    error
}

// Main runs the tests and then stops the shared servers. Call it from TestMain,
// which exits with the tests' result when it returns.
func Main(m *testing.M) {
	shared.inMain = true
	defer shared.server.remove()
	defer sharedMySQL.server.remove()
	m.Run()
}

// SharedPostgres returns the test binary's one server, starting it on first
// use. Tests keep apart through NewDatabase, and must not Kill it.
func SharedPostgres(t testing.TB) *Postgres {
	t.Helper()
	if !shared.inMain {
		t.Fatal("SharedPostgres needs a TestMain that calls testserver.Main")
	}
	shared.once.Do(func() { shared.err = shared.server.create(nil) })
	check(t, shared.err)
	return &shared.server
}

// NewDatabase creates a database, runs the statements in it and returns its URL.
func (p *Postgres) NewDatabase(t testing.TB, statements ...string) string {
	t.Helper()
	name := fmt.Sprint("test", p.databases.Add(1))
	check(t, p.exec("postgres", "CREATE DATABASE "+name))
	check(t, p.exec(name, statements...))
	return p.url(name)
}

// Kill stops the server without a checkpoint, as a crash would.
func (p *Postgres) Kill() { p.process.Kill() }

// Start brings the server back after Kill, with the same port and data.
func (p *Postgres) Start() {
	p.t.Helper()
	check(p.t, p.start())
}

// Program returns the path of a tool of the server's own version, such as pgbench.
func (p *Postgres) Program(name string) string { return filepath.Join(p.bin, name) }

func (p *Postgres) url(database string) string {
	return "postgres://postgres@" + p.Addr + "/" + database + "?sslmode=disable"
}

func (p *Postgres) exec(database string, statements ...string) error {
	db, err := sql.Open("postgres", p.url(database))
	if err != nil {
		return err
	}
	defer db.Close()
	for _, statement := range statements {
		if _, err := db.Exec(statement); err != nil {
			return fmt.Errorf("%s: %w", statement, err)
		}
	}
	return nil
}

func (p *Postgres) create(settings []string) (err error) {
	if p.bin, err = postgresBin(); err != nil {
		return err
	}
	if err := p.makeDir(); err != nil {
		return err
	}
	initdb := p.command("initdb", "-D", p.dir, "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
	if out, err := initdb.CombinedOutput(); err != nil {
		return fmt.Errorf("initdb: %w\n%s", err, out)
	}
	port, release, err := reservePort()
	if err != nil {
		return err
	}
	p.cleanups = append(p.cleanups, release)
	p.Addr = loopback(port)
	p.args = []string{"-D", p.dir, "-p", strconv.Itoa(port)}
	for _, setting := range slices.Concat(postgresDefaults, settings) {
		p.args = append(p.args, "-c", setting)
	}
	return p.start()
}

// makeDir makes the data folder. Postgres refuses to run as root, so root gives
// the folder, and the server, to nobody.
func (p *Postgres) makeDir() (err error) {
	if p.dir, err = os.MkdirTemp("", "throughline-postgres-"); err != nil {
		return err
	}
	cancel, err := onDeath(`sleep 2; rm -rf "$1"`, p.dir)
	if err != nil {
		return err
	}
	p.cleanups = append(p.cleanups, cancel)
	if os.Geteuid() != 0 {
		return nil
	}
	nobody, err := user.Lookup("nobody")
	if err != nil {
		return err
	}
	uid, uidErr := strconv.Atoi(nobody.Uid)
	gid, gidErr := strconv.Atoi(nobody.Gid)
	p.owner = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
	return errors.Join(uidErr, gidErr, os.Chown(p.dir, uid, gid))
}

func (p *Postgres) command(name string, args ...string) *exec.Cmd {
	cmd := exec.Command(p.Program(name), args...)
	cmd.Dir = p.dir
	cmd.Env = append(os.Environ(), "LC_ALL=C")
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: p.owner}
	return cmd
}

func (p *Postgres) start() (err error) {
	if p.process, err = StartProcess(p.command("postgres", p.args...), syscall.SIGQUIT); err != nil {
		return err
	}
	return p.process.Await(func() bool { return p.exec("postgres", "SELECT 1") == nil })
}

func (p *Postgres) remove() {
	if p.process != nil {
		p.Kill()
	}
	_ = os.RemoveAll(p.dir)
	for _, cleanup := range p.cleanups {
		cleanup()
	}
}

// postgresBin finds the folder of the server's programs: that of the postgres
// on PATH, or else Debian's newest, which is not on PATH.
func postgresBin() (string, error) {
	path, err := exec.LookPath("postgres")
	if err != nil {
		debian, _ := filepath.Glob("/usr/lib/postgresql/*/bin/postgres")
		if len(debian) == 0 {
			return "", fmt.Errorf("%w; scripts/test installs what the tests need", err)
		}
		path = slices.Max(debian)
	}
	path, err = filepath.EvalSymlinks(path)
	return filepath.Dir(path), err
}
