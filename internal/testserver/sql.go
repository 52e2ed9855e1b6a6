package testserver

import (
	"database/sql"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"testing"
)

// A sqlServer is what Postgres and MySQL have in common.
type sqlServer struct {
	url    func(database string) string // the default one's for ""
	open   func(url string) (*sql.DB, error)
	launch func() (*Process, error)

	t         testing.TB // nil for a shared server
	dir       string
	process   *Process
	databases atomic.Int64
	cleanups  []func()

	once    sync.Once
	failure error // to start a shared server
}

var inMain bool

// Main runs the tests and then stops the shared servers. Call it from TestMain,
// which exits with the tests' result when it returns.
func Main(m *testing.M) {
	inMain = true
	defer pristine.remove()
	defer sharedPostgres.remove()
	defer sharedMySQL.remove()
	m.Run()
}

// own ends the server with the test.
func (s *sqlServer) own(t testing.TB) {
	s.t = t
	t.Cleanup(s.remove)
}

func (s *sqlServer) share(t testing.TB, create func(settings []string) error) {
	t.Helper()
	if !inMain {
		t.Fatal("a shared server needs a TestMain that calls testserver.Main")
	}
	s.once.Do(func() { s.failure = create(nil) })
	check(t, s.failure)
}

// NewDatabase creates a database, runs the statements in it and returns its URL.
// A statement may be several, with semicolons between them.
func (s *sqlServer) NewDatabase(t testing.TB, statements ...string) string {
	t.Helper()
	name := fmt.Sprint("test", s.databases.Add(1))
	check(t, s.exec("", "CREATE DATABASE "+name))
	check(t, s.exec(name, statements...))
	return s.url(name)
}

// Run runs statements that concern the whole server, which is the test's own.
func (s *sqlServer) Run(statements ...string) {
	s.t.Helper()
	check(s.t, s.exec("", statements...))
}

// Kill stops the server as a crash would.
func (s *sqlServer) Kill() { s.process.Kill() }

// Start brings the server back after Kill, with the same port and data.
func (s *sqlServer) Start() {
	s.t.Helper()
	check(s.t, s.start())
}

func (s *sqlServer) exec(database string, statements ...string) error {
	db, err := s.open(s.url(database))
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

func (s *sqlServer) makeTemp(kind string) (err error) {
	if s.dir, err = os.MkdirTemp("", "throughline-"+kind+"-"); err != nil {
		return err
	}
	cancel, err := onDeath(`sleep 2; rm -rf "$1"`, s.dir)
	if err == nil {
		s.cleanups = append(s.cleanups, cancel)
	}
	return err
}

func (s *sqlServer) reserve() (int, error) {
	port, release, err := reservePort()
	if err == nil {
		s.cleanups = append(s.cleanups, release)
	}
	return port, err
}

func (s *sqlServer) start() (err error) {
	if s.process, err = s.launch(); err != nil {
		return err
	}
	return s.process.Await(func() bool { return s.exec("", "SELECT 1") == nil })
}

func (s *sqlServer) remove() {
	if s.process != nil {
		s.Kill()
	}
	_ = os.RemoveAll(s.dir)
	for _, cleanup := range s.cleanups {
		cleanup()
	}
}
