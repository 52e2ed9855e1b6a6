package triggers

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/throughline/throughline/backend/changes"
	"github.com/throughline/throughline/backend/database"
	mysqldb "github.com/throughline/throughline/backend/database/mysql"
	"github.com/throughline/throughline/schema"
)

type mysql struct{ db database.DB }

func (mysql) traits() traits {
	return traits{
		eventID: "bigint unsigned PRIMARY KEY", // with AUTO_INCREMENT, one long statement would lock out all other writers
		unseen:  "; if they exist, this user cannot see them without GRANT TRIGGER ON those tables",
	}
}

func (mysql) checkServer(context.Context) error { return nil }

var unusual = regexp.MustCompile(`[^\w.]`)

// literal means the same with and without NO_BACKSLASH_ESCAPES.
func (mysql) literal(text string) string {
	if unusual.MatchString(text) {
		return fmt.Sprintf("_utf8mb4 X'%x'", text)
	}
	return quoteText(text)
}

func (mysql) now() string { return "UNIX_TIMESTAMP()" }
func (mysql) insertNew(into, row string) string {
	return "INSERT IGNORE INTO " + into + " VALUES (" + row + ")"
}

// A scan would wait for the events of open transactions.
func (mysql) deleteEvents(ids string) string {
	return "DELETE " + outboxTable + " FROM " + outboxTable + " FORCE INDEX (PRIMARY) WHERE id IN (" + ids + ")"
}

// The first handler is for a missing outbox (1146) or definer's right to it
// (1142). The second turns a missing column into an event for the whole table.
const mysqlBody = `AFTER %s ON %s FOR EACH ROW BEGIN
  DECLARE o, n longtext CHARACTER SET ascii;
  DECLARE changed boolean DEFAULT TRUE;
  DECLARE ticket, edge, swept bigint unsigned;
  DECLARE CONTINUE HANDLER FOR 1142, 1146 BEGIN END;
  BEGIN
    DECLARE EXIT HANDLER FOR SQLEXCEPTION SET o = NULL, n = NULL;
    SET %s;
  END;
  IF changed THEN
    %s;
  END IF;
END`

func (m mysql) outbox(ctx context.Context) (namespace, quoted string, err error) {
	rows, err := m.db.Query(ctx, "SELECT DATABASE()")
	if err != nil {
		return "", "", err
	}
	namespace = rows[0].At(0).Text
	return namespace, qualify(namespace, outboxTable), nil
}

func (m mysql) isMariaDB(ctx context.Context) (bool, error) {
	rows, err := m.db.Query(ctx, "SELECT VERSION()")
	return err == nil && strings.Contains(rows[0].At(0).Text, "MariaDB"), err
}

func qualify(namespace, name string) string {
	return database.MySQL.Quote(namespace) + "." + database.MySQL.Quote(name)
}

// A cascade fires no triggers, so each table from which one reaches t reports
// all of t as changed.
func (m mysql) wanted(ctx context.Context, t *schema.Table) (wanted []trigger, err error) {
	_, outbox, err := m.outbox(ctx)
	if err != nil {
		return nil, err
	}
	report, err := m.appendSQL(ctx, outbox, t.ID())
	if err != nil {
		return nil, err
	}
	add := func(on *schema.Table, event, assignments string) {
		body := fmt.Sprintf(mysqlBody, event, qualify(on.Namespace, on.Name), assignments, report)
		w := trigger{name: namePrefix(t.ID()) + digest(body), on: on.ID()}
		w.create = []string{"CREATE TRIGGER " + qualify(on.Namespace, w.name) + " " + body}
		if !slices.ContainsFunc(wanted, w.same) {
			wanted = append(wanted, w)
		}
	}
	image := func(row string) string {
		return imageSQL(t, columnsOf(row, database.MySQL), spellMySQL, func(parts ...string) string { return "CONCAT(" + strings.Join(parts, ", ") + ")" })
	}
	add(t, "INSERT", "n = "+image("NEW"))
	add(t, "UPDATE", "o = "+image("OLD")+", n = "+image("NEW"))
	add(t, "DELETE", "o = "+image("OLD"))

	parents, err := m.ancestors(ctx, t)
	for _, parent := range parents {
		for _, c := range parent.Cascades {
			if !slices.Contains(c.Tables, t.ID()) {
				continue
			}
			if c.OnDelete {
				add(parent, "DELETE", "changed = TRUE")
			}
			var tests []string
			for _, column := range c.OnUpdate {
				tests = append(tests, fmt.Sprintf("CAST(OLD.%s AS BINARY) <=> CAST(NEW.%[1]s AS BINARY)", database.MySQL.Quote(column)))
			}
			if tests != nil {
				add(parent, "UPDATE", "changed = NOT ("+strings.Join(tests, " AND ")+")")
			}
		}
	}
	return wanted, err
}

// ancestors returns t and the tables from which cascades may reach it.
func (m mysql) ancestors(ctx context.Context, t *schema.Table) ([]*schema.Table, error) {
	keys, err := mysqldb.ForeignKeys(ctx, m.db, mysqldb.Scope{})
	if err != nil {
		return nil, err
	}
	found := []*schema.Table{t}
	for i := 0; i < len(found); i++ {
		for _, k := range keys {
			id := k.Parent
			if !k.Acts() || k.Child != found[i].ID() || slices.ContainsFunc(found, func(t *schema.Table) bool { return t.ID() == id }) {
				continue
			}
			parent, err := m.db.Describe(ctx, id)
			if err != nil {
				return nil, err
			}
			if parent == nil {
				return nil, fmt.Errorf("changes to %s cascade into %s, and this user cannot see it; run: GRANT SELECT, TRIGGER ON %[1]s TO the user", id, t.ID())
			}
			found = append(found, parent)
		}
	}
	return found, nil
}

func spellMySQL(c *schema.Column, ref string) string {
	text := "CONVERT(" + ref + " USING utf8mb4)"
	switch {
	case c.Kind == schema.Int || c.Kind == schema.Bool || c.Kind == schema.Decimal:
		text = "CONCAT(" + ref + " + 0)"
	case c.Kind == schema.Bytes && (strings.Contains(c.Type, "binary") || strings.Contains(c.Type, "blob")):
		text = ref
	case c.Kind == schema.Text || c.Kind == schema.UUID || c.Type == "date":
	case c.Kind == schema.Time && strings.HasPrefix(c.Type, "datetime"): // a TIMESTAMP follows the writer's zone
		text = fmt.Sprintf("IF(YEAR(%s) * MONTH(%[1]s) * DAY(%[1]s) = 0, NULL, CONCAT(TRIM(TRAILING '.' FROM TRIM(TRAILING '0' FROM "+
			"DATE_FORMAT(%[1]s, '%%Y-%%m-%%dT%%T.%%f'))), 'Z'))", ref)
	default:
		return ""
	}
	return fmt.Sprintf("IF(LENGTH(%s) > %d, NULL, HEX(%[1]s))", text, changes.MaxValue)
}

// Triggers run as the account that created them, which may be dropped or lose its
// rights. The safeguard is a trigger that fails then, and that the proxy can fire.
func (m mysql) safeguards(ctx context.Context) ([]trigger, error) {
	home, outbox, err := m.outbox(ctx)
	if err != nil {
		return nil, err
	}
	body := "BEFORE INSERT ON " + qualify(home, followerTable) + " FOR EACH ROW INSERT INTO " + outbox + " (id) SELECT 0 FROM DUAL WHERE FALSE"
	name := namePrefix(outboxTable) + digest(body)
	return []trigger{{name: name, on: home + "." + followerTable, create: []string{"CREATE TRIGGER " + qualify(home, name) + " " + body}}}, nil
}

// definerWorks fires the safeguard.
func (m mysql) definerWorks(ctx context.Context) (bool, error) {
	_, err := m.db.Query(ctx, newLease(m))
	if _, refused := errors.AsType[*database.RejectedError](err); refused {
		return false, nil
	}
	return err == nil, err
}

func (m mysql) present(ctx context.Context) (present []trigger, err error) {
	_, outbox, err := m.outbox(ctx)
	if err != nil {
		return nil, err
	}
	rows, err := m.db.Query(ctx, `SELECT TRIGGER_NAME, TRIGGER_SCHEMA, EVENT_OBJECT_TABLE, ACTION_STATEMENT, DEFINER FROM information_schema.TRIGGERS
		WHERE TRIGGER_NAME REGEXP '`+ownName+`' ORDER BY 1`)
	if err != nil {
		return nil, err
	}
	rows = slices.DeleteFunc(rows, func(r schema.Row) bool { return !strings.Contains(r.At(3).Text, outbox) })
	var broken schema.Value // a definer
	if i := slices.IndexFunc(rows, func(r schema.Row) bool { return r.At(2).Text == followerTable }); i >= 0 {
		works, err := m.definerWorks(ctx)
		if err != nil {
			return nil, err
		}
		if !works {
			broken = rows[i].At(4)
		}
	}
	for _, r := range rows {
		name := r.At(0).Text
		namespace := r.At(1).Text
		t := trigger{name: name, on: namespace + "." + r.At(2).Text, body: r.At(3).Text, drop: "DROP TRIGGER IF EXISTS " + qualify(namespace, name)}
		t.disabled = r.At(4) == broken
		t.harmful = t.disabled || !strings.Contains(t.body, "overdue") // it fails, or never trims
		present = append(present, t)
	}
	return present, nil
}

func (mysql) unused(context.Context, []trigger) ([]string, error) { return nil, nil }
