package binlog

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"fmt"
	"hash/crc32"
	"strings"

	"github.com/go-mysql-org/go-mysql/client"
	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/throughline/throughline/backend/changes"
	mysqldb "github.com/throughline/throughline/backend/database/mysql"
)

// A mark is the last event that the feed is done with. Reading resumes at that
// event and compares it, since a log that was reset, or another server's, may
// well have the same file and offset. The zero mark is none.
type mark struct {
	mysql.Position
	size, crc uint32
}

func markOf(file string, e *replication.BinlogEvent) mark {
	h := e.Header
	return mark{mysql.Position{Name: file, Pos: h.LogPos - h.EventSize}, h.EventSize, crc32.Checksum(e.RawData, castagnoli)}
}

// An event ends in its own IEEE checksum, which makes that of the whole a constant.
var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func (m mark) endsAt(p mysql.Position) bool { return m.Name == p.Name && m.Pos+m.size == p.Pos }

type account struct {
	address, user, password, database string
	tls                               *tls.Config
}

func (a account) connect(ctx context.Context) (*client.Conn, error) {
	return client.ConnectWithDialer(ctx, "", a.address, a.user, a.password, a.database, dial, func(c *client.Conn) error {
		c.SetTLSConfig(a.tls)
		c.ReadTimeout = patience
		c.WriteTimeout = patience
		return nil
	})
}

// A session is the connection that holds the lock. The position is written only
// through it, so a follower that has lost the lock cannot move the position.
type session struct {
	account  account
	conn     *client.Conn
	flavor   string
	server   string // as in a view
	filtered bool   // the log leaves out databases, as of the latest call of end
	saved    mark
	seal     string // of the coverage up to saved; empty if that is unknown
	status   string // the statement that tells the log's end
}

func connect(ctx context.Context, url string) (*session, error) {
	config, err := mysqldb.Config(url)
	if err != nil {
		return nil, err
	}
	a := account{config.Addr, config.User, config.Passwd, config.DBName, config.TLS}
	conn, err := a.connect(ctx)
	if err != nil && config.AllowFallbackToPlaintext && strings.Contains(err.Error(), "does not support TLS") {
		a.tls = nil
		conn, err = a.connect(ctx)
	}
	if err != nil {
		return nil, err
	}
	s := &session{account: a, conn: conn, flavor: mysql.MySQLFlavor, status: "SHOW MASTER STATUS"}
	if strings.Contains(conn.GetServerVersion(), "MariaDB") {
		s.flavor = mysql.MariaDBFlavor
	} else if order, _ := conn.CompareServerVersion("8.2.0"); order >= 0 {
		s.status = "SHOW BINARY LOG STATUS"
	}
	return s, nil
}

func (s *session) close() { _ = s.conn.Close() }

// query returns a statement's rows as text.
func (s *session) query(statement string) (rows [][]string, err error) {
	result, err := s.conn.Execute(statement)
	if err != nil {
		return nil, err
	}
	defer result.Close()
	for i := 0; result.HasResultset() && i < result.RowNumber(); i++ {
		row := make([]string, result.ColumnNumber())
		for j := range row {
			text, err := result.GetString(i, j)
			if err != nil {
				return nil, err
			}
			row[j] = strings.Clone(text)
		}
		rows = append(rows, row)
	}
	return rows, nil
}

// lock makes this the follower, until the server hears nothing for too long.
func (s *session) lock() error {
	if _, err := s.query(fmt.Sprintf("SET SESSION wait_timeout = %.0f, autocommit = 1", patience.Seconds())); err != nil {
		return err
	}
	// Locks belong to the server, and have names of 64 characters at most.
	got, err := s.query(fmt.Sprintf("SELECT GET_LOCK('%s_%.16x', 0)", positionTable, sha256.Sum256([]byte(s.account.database))))
	if err == nil && got[0][0] != "1" {
		return changes.ErrFollowed
	}
	return err
}

// load reads the table. Row 1 is the mark. Row 2 has the seal in place of the
// file's name, and counts only if it was written for that mark.
func (s *session) load() error {
	settings, err := s.pairs(showSettings)
	if err != nil {
		return err
	}
	s.server = serverIn(settings)
	rows, err := s.query("SELECT log_file, CONCAT_WS(' ', log_offset, event_size, event_crc), id FROM " + positionTable + " ORDER BY id")
	if len(rows) == 0 || rows[0][2] != "1" {
		return err
	}
	if len(rows) > 1 && rows[1][1] == rows[0][1] {
		s.seal = rows[1][0]
	}
	s.saved.Name = rows[0][0]
	if _, err := fmt.Sscan(rows[0][1], &s.saved.Pos, &s.saved.size, &s.saved.crc); err != nil {
		s.saved = mark{}
	}
	return nil
}

const saveStatement = "INSERT INTO " + positionTable + " "

// save always changes the rows, and so is always logged.
func (s *session) save(m mark) error {
	_, err := s.query(saveStatement + fmt.Sprintf(`(id, log_file, log_offset, event_size, event_crc, writes)
VALUES (1, X'%[1]x', %[3]d, %[4]d, %[5]d, 1), (2, X'%[2]x', %[3]d, %[4]d, %[5]d, 1) ON DUPLICATE KEY UPDATE
log_file = IF(id = 1, X'%[1]x', X'%[2]x'), log_offset = %[3]d, event_size = %[4]d, event_crc = %[5]d, writes = writes + 1`,
		m.Name, s.seal, m.Pos, m.size, m.crc))
	if err == nil {
		s.saved = m
	}
	return err
}

// barrier returns once all that is in the log is visible: it commits a write of
// its own, and transactions commit in the log's order.
func (s *session) barrier() error { return s.save(s.saved) }

func (s *session) awaitGTID(gtid string) error {
	late, err := s.query(fmt.Sprintf("SELECT WAIT_FOR_EXECUTED_GTID_SET('%s', %.0f)", gtid, (patience - tick).Seconds()))
	if err == nil && late[0][0] != "0" {
		return errors.New("a logged transaction is still not committed")
	}
	return err
}

// snapshot returns the position up to which MariaDB has committed.
func (s *session) snapshot() (mysql.Position, error) {
	status, err := s.pairs(`SHOW STATUS LIKE 'binlog\_snapshot\_%'`)
	if err != nil {
		return mysql.Position{}, err
	}
	return position(status["binlog_snapshot_file"], status["binlog_snapshot_position"])
}

// end returns the position up to which the log is written.
func (s *session) end() (mysql.Position, error) {
	rows, err := s.query(s.status)
	if err != nil {
		return mysql.Position{}, err
	}
	if len(rows) == 0 {
		return mysql.Position{}, errors.New("the server keeps no binary log")
	}
	s.filtered = rows[0][2] != "" || rows[0][3] != ""
	return position(rows[0][0], rows[0][1])
}

func position(file, offset string) (mysql.Position, error) {
	var n uint64
	_, err := fmt.Sscan(offset, &n)
	return mysql.Position{Name: file, Pos: uint32(n)}, err //nolint:gosec // wraps as the offsets in events do
}

func (s *session) pairs(show string) (map[string]string, error) {
	rows, err := s.query(show)
	values := map[string]string{}
	for _, row := range rows {
		values[strings.ToLower(row[0])] = row[1]
	}
	return values, err
}
