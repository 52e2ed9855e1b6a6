package schema

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestMistakesInCollections(t *testing.T) {
	const list, query = `key: "p:{playlist}", table: tracks, list: title`, `key: "p:{p}", query: SELECT`
	for settings, want := range map[string]string{
		list + ", set: title":                                             "both list and set",
		list + ", value: title":                                           "value is for keys of one row",
		list + ", on_delete: row":                                         "a collection is read only",
		list + ", score: plays":                                           "score is for a sorted_set",
		list + ", order_by: positio desc":                                 `no column "positio"; did you mean "position"?`,
		list + ", order_by: {position: desc}":                             "order_by: must be a column or a list",
		list + ", depends_on: users":                                      "depends_on is for a query",
		list + ", max_members: 0":                                         "max_members: ",
		list + ", max_bytes: 1GB":                                         "use 1B to 256MB",
		`key: "p:{id}", table: tracks, order_by: id`:                      "order_by is for collections",
		`key: "p:{list}", table: tracks, list: title`:                     `no column "list"`,
		`key: p, table: tracks, set: title, order_by: id`:                 "order_by is for a list",
		`key: p, table: tracks, sorted_set: title`:                        "sorted_set needs score",
		`key: p, table: tracks, sorted_set: id, score: title`:             "score needs a column of numbers",
		`key: "p:{playlist}", table: tracks`:                              "or, for many rows per key, add list, set or sorted_set",
		`key: "p:{id}", table: tracks, zset: title`:                       `did you mean "sorted_set"?`,
		`key: p, table: tracks, list: [title, id]`:                        "list: takes one column; for members of several, select them in a query",
		query + ", depends_on: recent":                                    `no table "recent"`,
		`key: p, table: log, list: id`:                                    "no primary key",
		`key: p, list: id`:                                                "table is missing",
		query + ", depends_on: []":                                        "depends_on: must name tables",
		query + ", depends_on: [tracks, user]":                            `no table "user"`,
		query + ", depends_on: {tracks: list}":                            `no column "list"`,
		query + ", depends_on: {tracks: [id, playlist]}":                  "has 1 placeholders, and table \"tracks\" is given 2 columns",
		query + ", depends_on: {tracks: {q: playlist}}":                   "has no placeholder {q}",
		query + ", depends_on: tracks, order_by: name":                    "write ORDER BY in it",
		query + ", depends_on: tracks, sorted_set: quantity, score: name": `score needs a column of numbers or timestamps, and "name" is text`,
		query + ", depends_on: tracks, set: nam":                          `no result column "nam"; did you mean "name"?`,
	} {
		if _, err := load(head + "- {" + settings + "}"); err == nil || !strings.HasPrefix(err.Error(), "m.yaml:3: ") ||
			!strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%s: got %v, want %q", settings, err, want)
		}
	}
}

func TestFormsOfDependsOn(t *testing.T) {
	for dependsOn, want := range map[string]string{
		"tracks":                      "tracks[][]",
		"{tracks: , users: }":         "tracks[][] users[][]",
		"{tracks: [playlist, title]}": "tracks[playlist][0]", // title is not exact
		"[{tracks: {b: playlist}}, users, {tracks: {a: playlist}}]": "tracks[playlist][1] users[][] tracks[playlist][0]",
		"{tracks: {a: playlist}}, table: users":                     "users[][] tracks[playlist][0]",
	} {
		s := mustLoad(t, head+`- {key: "p:{a}:{b}", query: SELECT, depends_on: `+dependsOn+"}")
		var got []string
		for _, d := range s.Mappings[0].Collection.Dependencies {
			got = append(got, fmt.Sprint(d.Table.Name, columnNames(d.Columns), d.Parameters))
			if !slices.Contains(s.Tables, d.Table) {
				t.Errorf("%s: no feed would cover %s", dependsOn, d.Table.Name)
			}
		}
		if text := strings.ReplaceAll(strings.Join(got, " "), "] [", "]["); text != want {
			t.Errorf("%s: got %s, want %s", dependsOn, text, want)
		}
	}
}
