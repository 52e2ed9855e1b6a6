package testserver

import (
	"cmp"
	"database/sql"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	_ "github.com/go-sql-driver/mysql" // the "mysql" driver
)

// MySQL is a MariaDB server, or the mysqld that TEST_MYSQLD names. Its root
// needs no password, and it keeps a binlog in ROW format.
type MySQL struct {
	Addr    string // host:port
	MariaDB bool

	t            testing.TB // nil for the shared server
	program, dir string
	args         []string
	process      *Process
	databases    atomic.Int64
	cleanups     []func()
}

// StartMySQL starts a server for this test alone. Arguments are the server's
// own ("--binlog-format=MIXED") and override the defaults.
func StartMySQL(t testing.TB, args ...string) *MySQL {
	t.Helper()
	m := &MySQL{t: t}
	t.Cleanup(m.remove)
	check(t, m.create(args))
	return m
}

var sharedMySQL struct {
	once   sync.Once
	server MySQL
	err    error
}

// SharedMySQL is like SharedPostgres.
func SharedMySQL(t testing.TB) *MySQL {
	t.Helper()
	if !shared.inMain {
		t.Fatal("SharedMySQL needs a TestMain that calls testserver.Main")
	}
	sharedMySQL.once.Do(func() { sharedMySQL.err = sharedMySQL.server.create(nil) })
	check(t, sharedMySQL.err)
	return &sharedMySQL.server
}

// NewDatabase creates a database, runs the statements in it and returns its
// mysql:// URL. A statement may be several, with semicolons between them.
func (m *MySQL) NewDatabase(t testing.TB, statements ...string) string {
	t.Helper()
	name := fmt.Sprint("test", m.databases.Add(1))
	check(t, m.exec("", "CREATE DATABASE "+name))
	check(t, m.exec(name, statements...))
	return m.url(name)
}

// MySQLSource returns what sql.Open("mysql", …) takes for a mysql:// URL.
func MySQLSource(address string) string {
	u, _ := url.Parse(address)
	return u.User.String() + "@tcp(" + u.Host + ")" + u.Path + "?multiStatements=true"
}

// Kill stops the server as a crash would.
func (m *MySQL) Kill() { m.process.Kill() }

// Start brings the server back after Kill, with the same port and data.
func (m *MySQL) Start() {
	m.t.Helper()
	check(m.t, m.start())
}

func (m *MySQL) url(database string) string { return "mysql://root@" + m.Addr + "/" + database }

func (m *MySQL) exec(database string, statements ...string) error {
	db, err := sql.Open("mysql", MySQLSource(m.url(database)))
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

func (m *MySQL) create(args []string) (err error) {
	onPath, _ := exec.LookPath("mariadbd")
	m.program = cmp.Or(os.Getenv("TEST_MYSQLD"), onPath, "/usr/sbin/mariadbd") // Debian's, which only root has on PATH
	version, err := exec.Command(m.program, "--version").Output()
	if err != nil {
		return fmt.Errorf("%w; scripts/test installs what the tests need", err)
	}
	m.MariaDB = strings.Contains(string(version), "MariaDB")
	if m.dir, err = os.MkdirTemp("", "throughline-mysql-"); err != nil {
		return err
	}
	cancel, err := onDeath(`sleep 1; rm -rf "$1"`, m.dir)
	if err != nil {
		return err
	}
	m.cleanups = append(m.cleanups, cancel)
	port, release, err := reservePort()
	if err != nil {
		return err
	}
	m.Addr, m.cleanups = loopback(port), append(m.cleanups, release)

	// Servers that share a tmpdir delete each other's files.
	common := []string{"--no-defaults", "--datadir=" + filepath.Join(m.dir, "data"), "--tmpdir=" + m.dir, "--innodb-buffer-pool-size=64M"}
	if os.Getuid() == 0 {
		common = append(common, "--user=root")
	}
	if m.MariaDB {
		common = append(common, "--innodb-log-file-size=16M")
	} else {
		common = append(common, "--mysqlx=OFF", "--performance-schema=OFF")
	}
	install := exec.Command(m.program, append(common, "--initialize-insecure", "--innodb-flush-method=nosync")...)
	if m.MariaDB {
		install = exec.Command("mariadb-install-db", append(common, "--auth-root-authentication-method=normal", "--skip-test-db", "--debug-no-sync")...)
	}
	if out, err := install.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", install, err, out)
	}
	m.args = append(slices.Clone(common), "--bind-address=127.0.0.1", fmt.Sprint("--port=", port), "--socket="+filepath.Join(m.dir, "socket"),
		"--max-connections=300", "--character-set-server=utf8mb4", "--innodb-flush-log-at-trx-commit=2", "--sync-binlog=0",
		"--server-id=1", "--log-bin=binlog", "--binlog-format=ROW")
	m.args = append(m.args, args...)
	return m.start()
}

func (m *MySQL) start() (err error) {
	if m.process, err = StartProcess(exec.Command(m.program, m.args...), syscall.SIGKILL); err != nil {
		return err
	}
	return m.process.Await(func() bool { return m.exec("", "SELECT 1") == nil })
}

func (m *MySQL) remove() {
	if m.process != nil {
		m.Kill()
	}
	_ = os.RemoveAll(m.dir)
	for _, cleanup := range m.cleanups {
		cleanup()
	}
}
