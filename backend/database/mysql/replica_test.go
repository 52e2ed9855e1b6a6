package mysql

import (
	"fmt"
	"testing"

	"github.com/throughline/throughline/backend/database"
)

func newStatus(writable bool) *database.Status {
	return &database.Status{Writable: writable, Visible: database.Position{}, History: database.Position{}}
}

func TestGTIDs(t *testing.T) {
	for writable, want := range map[bool][2]string{
		true:  {"map[a:[{1 6} {9 9}] a:tag:[{1 2}] b:[{3 3}]]", "map[0-2:[{0 12}] 1-1:[{0 4}]] map[0-1:[{0 9}] 0-2:[{0 12}] 0-7:[{0 3}] 1-1:[{0 4}]]"},
		false: {"map[a:[{1 5} {9 9}] a:tag:[{1 2}] b:[{3 3}]]", "map[0-1:[{0 9}] 1-1:[{0 4}]] map[0-1:[{0 9}] 0-2:[{0 12}] 1-1:[{0 4}]]"},
	} {
		s := newStatus(writable)
		if err := placeMySQL(s, "a", "a:6#12", "a:1-5:9:tag:1-2,\nb:3"); err != nil || fmt.Sprint(s.Visible) != want[0] || !s.Promoted {
			t.Errorf("MySQL: %+v, %v", s, err)
		}
		s = newStatus(writable)
		if err := placeMariaDB(s, "2", "0-2-12", "0-7-3,0-1-9,0-2-12", "0-1-9,1-1-4"); err != nil || fmt.Sprint(s.Visible, s.History) != want[1] {
			t.Errorf("MariaDB: %+v, %v", s, err)
		}
	}
}

func FuzzGTIDs(f *testing.F) {
	f.Add("a:1-5:tag:2#3,\nb:1")
	f.Add("0-1-2,1-2-3")
	f.Fuzz(func(t *testing.T, text string) {
		mysql := newStatus(true)
		mariaDB := newStatus(true)
		if placeMySQL(mysql, "", text, text) == nil && !mysql.History.Covers(mysql.Visible) ||
			placeMariaDB(mariaDB, "", text, text, text) == nil && !mariaDB.History.Covers(mariaDB.Visible) {
			t.Errorf("%q shows more than it holds", text)
		}
	})
}
