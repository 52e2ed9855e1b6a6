package mysql_test

import (
	"strings"
	"testing"

	"github.com/throughline/throughline/backend/database/dbtest"
	"github.com/throughline/throughline/internal/testserver"
)

func TestTraces(t *testing.T) {
	t.Parallel()
	address := testserver.SharedMySQL(t).NewDatabase(t,
		"CREATE TABLE a (id int PRIMARY KEY, at datetime)", "CREATE TABLE `b``c` (id int PRIMARY KEY)", "CREATE TABLE old (id int PRIMARY KEY) ENGINE=MyISAM",
		"CREATE FUNCTION total() RETURNS int DETERMINISTIC RETURN (SELECT count(*) FROM a)",
		"CREATE VIEW v AS SELECT id FROM a", "CREATE VIEW calls AS SELECT total() AS n",
		"CREATE USER tracer, viewer", "GRANT SELECT ON v TO tracer", "GRANT SELECT, SHOW VIEW ON v TO viewer")
	dbtest.Traced(t, connect(t, address), map[string]string{
		"SELECT JSON_ARRAYAGG(JSON_OBJECT('y', EXTRACT(YEAR FROM at))) j, GROUP_CONCAT(UNIX_TIMESTAMP(at)) g FROM a": "a",
		"SELECT a.id FROM a USE INDEX FOR ORDER BY (PRIMARY), `b``c`":                                                "a b`c",
		"SELECT STRAIGHT_JOIN a.id FROM a STRAIGHT_JOIN `b``c`":                                                      "a b`c",
		"SELECT id FROM a WHERE id = :p + 0.5":                                                                       "a",
		"SELECT total() n":                                                                                           "opaque",
		"SELECT n FROM calls":                                                                                        "opaque",
		"SELECT id FROM a WHERE at < NOW()":                                                                          "a opaque",
		"SELECT UNIX_TIMESTAMP() n":                                                                                  "opaque",
		"SELECT @@port n":                                                                                            "opaque",
		"SELECT 1 n /*! FROM a */":                                                                                   "opaque",
		"SELECT id FROM old":                                                                                         "old opaque",
		"SELECT TABLE_NAME FROM information_schema.TABLES":                                                           "opaque",
	})
	for user, want := range map[string]string{"tracer": "opaque", "viewer": "a opaque"} {
		dbtest.Traced(t, connect(t, strings.Replace(address, "root", user, 1)), map[string]string{"SELECT id FROM v": want})
	}
}
