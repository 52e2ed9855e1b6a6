package broker

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/throughline/throughline/schema"
)

// A change is what a message says, whatever its format. One that names no
// table and has no ddl changes nothing.
type change struct {
	format                  schema.Format
	database, schema, table string // schema is Postgres's

	rows     []row // with none, any row of the table may have changed
	ddl      string
	all      bool // any table of the database may have changed
	snapshot bool // it was read by a query, so it is visible

	commit string // a transaction id or a GTID
	at     time.Time
}

// A row lacks before if it was inserted, and after if it was deleted.
type row struct{ before, after object }

type object map[string]json.RawMessage

func (o object) has(name string) bool { return o[name] != nil }

// decode's errors are flaws of the message.
func decode(body []byte, format schema.Format) (change, error) {
	body = bytes.TrimSpace(bytes.TrimPrefix(body, []byte("\uFEFF")))
	if len(body) == 0 || string(body) == "default" { // Debezium Server's word for a tombstone
		return change{}, nil
	}
	top, err := parseObject(body)
	if top.has("payload") && (len(top) == 1 || top.has("schema")) {
		body = top["payload"]
		top, err = parseObject(body)
	}
	if top == nil {
		return change{}, err // null is a tombstone too
	}
	found, read := schema.Debezium, readDebezium
	switch {
	case top.has("source") && (top.has("op") || top.has("ddl")):
	case top.has("ts_ms") && len(top) == 1, // a heartbeat
		top.has("status") && top.has("id") && top.has("event_count"): // a transaction's beginning or end
		read = readMarker
	case top.has("type") && top.has("database") && (top.has("isDdl") || top.has("pkNames")):
		found = schema.Canal
		read = readCanal
	default:
		return change{}, errors.New("not a change event of Debezium's or Canal's; publish the whole envelope, without ExtractNewRecordState")
	}
	if format != "" && format != found {
		return change{}, fmt.Errorf("the message is in the format %s, and broker.format is %s", found, format)
	}
	c, err := read(body)
	c.format = found
	return c, err
}

func parseObject(text []byte) (o object, err error) {
	if err := json.Unmarshal(text, &o); err != nil {
		return nil, fmt.Errorf("not a JSON object (use Debezium's JsonConverter, or canal.mq.flatMessage): %w", err)
	}
	return o, nil
}

func timeOf(milliseconds int64) time.Time {
	if milliseconds <= 0 {
		return time.Time{}
	}
	return time.UnixMilli(milliseconds)
}

func readMarker(body []byte) (change, error) {
	var m struct {
		At int64 `json:"ts_ms"`
	}
	err := json.Unmarshal(body, &m)
	return change{at: timeOf(m.At)}, err
}

var gtidForm = regexp.MustCompile(`^[0-9a-f-]{36}(:[a-z_]\w{0,31})?:[1-9]\d{0,17}$`)

func readDebezium(body []byte) (change, error) {
	var m struct {
		Op, DDL, DatabaseName string
		Before, After         object
		Source                struct {
			DB, Schema, Table, GTID string
			TxID, Snapshot          json.RawMessage // their types vary with the connector and its version
			At                      int64           `json:"ts_ms"`
		}
	}
	if err := json.Unmarshal(body, &m); err != nil {
		return change{}, err
	}
	from := m.Source
	c := change{database: cmp.Or(from.DB, m.DatabaseName), schema: from.Schema, table: from.Table, at: timeOf(from.At)}
	if xid, err := strconv.ParseUint(string(from.TxID), 10, 64); err == nil {
		c.commit = strconv.FormatUint(uint64(uint32(xid)), 10)
	} else if gtidForm.MatchString(from.GTID) {
		c.commit = from.GTID
	}
	switch {
	case m.Op == "m": // pg_logical_emit_message
		return change{at: c.at}, nil
	case m.Op == "" && m.DDL != "":
		c.ddl = m.DDL
		return c, nil
	case c.database == "" || c.table == "":
		return change{}, errors.New("the event has no source.db or no source.table")
	}
	switch m.Op {
	case "c", "r":
		if m.After != nil {
			c.rows = []row{{after: m.After}}
		}
	case "u":
		if m.Before == nil {
			m.Before = m.After // a new primary key comes as a delete and an insert
		}
		if m.After != nil {
			c.rows = []row{{m.Before, m.After}}
		}
	case "d":
		if m.Before != nil {
			c.rows = []row{{before: m.Before}}
		}
	case "t", "":
	default:
		return change{}, fmt.Errorf("unknown op %.20q", m.Op)
	}
	c.snapshot = m.Op == "r"
	if c.snapshot {
		// A snapshot follows a gap, and does not tell of the rows deleted in it.
		stage := string(from.Snapshot)
		c.all = stage == `"first"` || stage == `"last"`
	}
	return c, nil
}

func readCanal(body []byte) (change, error) {
	var m struct {
		Database, Table, Type, SQL string
		IsDDL                      bool
		Data, Old                  []object
		ES                         int64
	}
	if err := json.Unmarshal(body, &m); err != nil {
		return change{}, err
	}
	c := change{database: m.Database, table: m.Table, at: timeOf(m.ES)}
	kind := strings.ToUpper(m.Type)
	switch {
	case m.IsDDL:
		c.ddl = m.SQL
		return c, nil
	case kind == "QUERY" || kind == "GTID" || kind == "MHEARTBEAT" || kind == "XACOMMIT" || kind == "XAROLLBACK" || kind == "TIDB_WATERMARK":
		return change{at: c.at}, nil // a QUERY is the statement whose rows follow
	case c.database == "" || c.table == "":
		return change{}, errors.New("the event has no database or no table")
	}
	for i, values := range m.Data {
		switch {
		case values != nil && kind == "INSERT":
			c.rows = append(c.rows, row{after: values})
		case values != nil && kind == "DELETE":
			c.rows = append(c.rows, row{before: values})
		case values != nil && kind == "UPDATE" && len(m.Old) == len(m.Data) && m.Old[i] != nil:
			before := maps.Clone(values)
			maps.Copy(before, m.Old[i]) // which has only the columns that changed
			c.rows = append(c.rows, row{before, values})
		default:
			c.rows = nil
			return c, nil
		}
	}
	return c, nil
}
