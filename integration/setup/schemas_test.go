package setup_test

import (
	"slices"
	"strings"
)

// A sample is a table with one row, in whose column v is 'old'.
type sample struct {
	name, columns string // quoted with "
	given, values string // of the row, but for v
	key           string // that init must give the row
}

func (s sample) statements() []string {
	return []string{
		"CREATE TABLE " + s.name + " (v varchar(20), " + s.columns,
		"INSERT INTO " + s.name + " (v, " + s.given + ") VALUES ('old', " + s.values + ")",
	}
}

const uuid = "6f1e2d3c-0000-4000-8000-00000000abcd"

var commonSamples = []sample{
	{`users`, `id int PRIMARY KEY, email varchar(50) NOT NULL UNIQUE, password_hash varchar(60) NOT NULL, "apiKey" varchar(40) UNIQUE, token_count int)`,
		`id, email, password_hash, "apiKey"`, `1, 'a@example.com', 'hunter2', 'hunter3'`, "users:1"},
	{`orders`, `id bigint PRIMARY KEY, user_id int, total decimal(10,2), FOREIGN KEY (user_id) REFERENCES users (id) ON DELETE CASCADE)`, `id, user_id`, `9007199254740993, 1`, "orders:9007199254740993"},
	{`order_items`, `order_id bigint, line int, PRIMARY KEY (order_id, line))`, `order_id, line`, `5, 2`, "order_items:5:2"},
	{`pages`, `url varchar(100) PRIMARY KEY)`, `url`, `'https://example.com:8/a'`, "pages:https://example.com:8/a"},
	{`visits`, `url varchar(100), user_id int, PRIMARY KEY (url, user_id))`, `url, user_id`, `'https://example.com', 1`, "visits:1:https://example.com"},
	{`translations`, `locale varchar(5), id int, PRIMARY KEY (locale, id))`, `locale, id`, `'fr', 3`, "translations:fr:3"},
	{`readings`, `at timestamp, sensor int, PRIMARY KEY (at, sensor))`, `at, sensor`, `'2024-01-02 03:04:05', 7`, "readings:7:2024-01-02T03:04:05Z"},
	{`days`, `day date PRIMARY KEY)`, `day`, `'2024-01-02'`, "days:2024-01-02"},
	{`skus`, `sku varchar(10) NOT NULL UNIQUE)`, `sku`, `'A1'`, "skus:A1"},
	{`"MixedCase"`, `"Id" int PRIMARY KEY)`, `"Id"`, `1`, "MixedCase:1"},
	{`"order items"`, `"item id" int PRIMARY KEY, " padded" int)`, `"item id"`, `1`, "order_items_2:1"},
	{`"a:b{c}"`, `id int PRIMARY KEY, "x: #y" int, "${HOME}" int, "null" int, "a,b" int)`, `id`, `1`, "a_b_c_:1"},
	{`"odd_key"`, `"a:b" int PRIMARY KEY, code int NOT NULL UNIQUE)`, `"a:b", code`, `1, 4`, "odd_key:4"},
	{`"заказы"`, `"номер" int PRIMARY KEY)`, `"номер"`, `1`, "заказы:1"},
	{`"order"`, `"select" int PRIMARY KEY, "group" int)`, `"select"`, `1`, "order:1"},
	{`"null"`, `"true" int PRIMARY KEY)`, `"true"`, `1`, "null:1"},
	{"\"two\nlines\"", "id int PRIMARY KEY, \"a\nsecret\" varchar(9))", `id`, `1`, "two_lines:1"},
	{`"__throughline"`, `id int PRIMARY KEY)`, `id`, `1`, "__throughline_2:1"},
	{`"dotted.name"`, `id int PRIMARY KEY)`, `id`, `1`, "dotted.name:1"},
	{`prices`, `amount decimal(6,2) PRIMARY KEY, doubled decimal(8,2) GENERATED ALWAYS AS (amount * 2) STORED)`, `amount`, `1.5`, "prices:1.50"},
}

// commonExtras are for init to leave out.
var commonExtras = []string{
	`CREATE TABLE logs (line varchar(100))`,
	`CREATE TABLE loose (code int UNIQUE)`,
	`CREATE VIEW recent AS SELECT id FROM users`,
	`CREATE TABLE sessions (token varchar(40) PRIMARY KEY, user_id int)`,
	`INSERT INTO sessions VALUES ('t', 1)`,
	`CREATE TABLE throughline_other (id int PRIMARY KEY)`,
	`CREATE TABLE braces ("{id}" int PRIMARY KEY)`,
}

var commonOmissions = []string{
	"logs: it has no primary key", "loose: it has no primary key", "recent: it is a view", "sessions: its key token looks like a secret",
	"throughline_other: it is Throughline's own", "braces: a key pattern cannot spell",
}

var postgresSamples = []sample{
	{`devices`, `id uuid PRIMARY KEY, mood mood, tags text[], meta jsonb, addr inet, span interval, raw bytea, spot point, words tsvector, cash money)`,
		`id, mood, tags, meta, spot`, `'` + uuid + `', 'good', '{a,b}', '{"a":1}', '(1,2)'`, "devices:" + uuid},
	{`tickets`, `id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, n serial, at timestamptz NOT NULL DEFAULT now())`, `n`, `1`, "tickets:1"},
	{`moods`, `mood mood PRIMARY KEY)`, `mood`, `'good'`, "moods:good"},
	{`hosts`, `addr inet PRIMARY KEY)`, `addr`, `'2001:db8::1'`, "hosts:2001:db8::1"},
	{`billing.users`, `id int PRIMARY KEY)`, `id`, `1`, "billing.users:1"},
	{`"Other Schema".users`, `id int PRIMARY KEY)`, `id`, `1`, "Other_Schema.users:1"},
	{`events`, `id int PRIMARY KEY) PARTITION BY RANGE (id); CREATE TABLE events_all PARTITION OF events DEFAULT`, `id`, `1`, "events:1"},
}

var mysqlSamples = []sample{
	{`devices`, `id binary(2) PRIMARY KEY, mood enum('good','bad') NOT NULL, tags set('a','b'), meta json, flag tinyint(1), bits bit(5), y year, spot point, body longblob)`,
		`id, meta, spot`, `'ab', '[1]', POINT(1, 2)`, "devices:ab"},
	{`tickets`, `id int unsigned AUTO_INCREMENT PRIMARY KEY, n int, at timestamp NOT NULL DEFAULT CURRENT_TIMESTAMP ON UPDATE CURRENT_TIMESTAMP)`, `n`, `1`, "tickets:1"},
	{`moods`, `mood enum('good','bad') PRIMARY KEY)`, `mood`, `'good'`, "moods:good"},
	{`latin`, `name varchar(10) PRIMARY KEY) CHARACTER SET latin1`, `name`, `'é'`, "latin:é"},
	{`events`, `id int PRIMARY KEY) PARTITION BY HASH (id) PARTITIONS 2`, `id`, `1`, "events:1"},
}

var sqliteSamples = []sample{
	{`tickets`, `id integer PRIMARY KEY AUTOINCREMENT, n, meta json, raw blob)`, `n`, `1`, "tickets:1"},
	{`names`, `name text COLLATE NOCASE PRIMARY KEY) WITHOUT ROWID`, `name`, `'Ada'`, "names:ada"},
}

func statementsOf(before []string, samples []sample, after ...string) []string {
	for _, s := range samples {
		before = append(before, s.statements()...)
	}
	return slices.Concat(before, commonExtras, after)
}

func backticks(statements ...string) []string {
	quoted := slices.Clone(statements)
	for i := range quoted {
		quoted[i] = strings.ReplaceAll(quoted[i], `"`, "`")
	}
	return quoted
}
