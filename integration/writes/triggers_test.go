package writes

import (
	"testing"

	"github.com/throughline/throughline/integration/harness"
)

func TestUpdateThatATriggerSkips(t *testing.T) {
	const items = `CREATE TABLE items (id int PRIMARY KEY, name varchar(4), price decimal(8,2), meta json);
INSERT INTO items VALUES (1, 'pen', 3.5, '{}'), (2, 'ink', NULL, NULL)`
	for name, db := range map[string]*harness.Database{
		"postgres": harness.Postgres(t, items,
			"CREATE FUNCTION veto() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END'",
			"CREATE TRIGGER veto BEFORE UPDATE ON items FOR EACH ROW WHEN (new.name = 'PEN') EXECUTE FUNCTION veto()",
			"CREATE TRIGGER z BEFORE UPDATE ON items FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger()"),
		"sqlite": harness.SQLite(t, items, `CREATE TRIGGER z BEFORE UPDATE ON items
			WHEN new.name = 'PEN' OR new.name IS old.name AND new.price IS old.price BEGIN SELECT RAISE(IGNORE); END`),
	} {
		t.Run(name, func(t *testing.T) {
			c := harness.Serve(t, db.URL, "", `mappings:
  - {key: "item:{id}", table: items}
  - {key: "name:{id}", table: items, value: name}`).Client()
			for _, write := range []string{
				"SET name:1 pen", "MSET name:1 pen name:2 cap", "HMSET item:1 price 3.500 meta {}", `SET item:2 {"price":null}`,
			} {
				c.Expect(write, "OK")
			}
			c.Refused("SET name:1 PEN", "did not take the write")
			c.Refused("MSET name:1 PEN name:2 lid", "did not take the write")
			c.Expect("MGET name:1 name:2", "[pen cap]")
		})
	}
}
