package backend

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/throughline/throughline/backend/audit"
	"github.com/throughline/throughline/schema"
)

// audit returns the report and the sorted findings. scanned runs after each page.
func (n *node) audit(repair bool, scanned func()) (audit.Report, []string) {
	n.t.Helper()
	var found []string
	report, err := n.Audit(n.t.Context(), audit.Options{
		Rate: 100_000, Repair: repair,
		Found:    func(f audit.Finding) { found = append(found, f.Table+" "+f.Key+": "+f.Problem) },
		Progress: func(float64) error { scanned(); return nil },
	})
	if err != nil {
		n.t.Fatal(err)
	}
	slices.Sort(found)
	return report, found
}

// redisKey returns the key in Redis of a key's first entry.
func (w *world) redisKey(n *node, text string) string {
	name := n.entryName(text)
	keys := w.redis.Keys(w.t.Context(), "*").Val()
	return keys[slices.IndexFunc(keys, func(k string) bool { return strings.HasSuffix(k, name) })]
}

func TestAuditFindsEachKindOfWrongEntry(t *testing.T) {
	w := newWorld(t)
	n := w.node(setup{})
	for key, want := range map[string]string{
		"name:1": "A", "name:2": "other", "name:3": "nil", "name:4": "nil", "name:5": "nil", "name:6": "nil", "order:1": "1",
		"email:a@example.com": "A", "email:new": "nil", "email:never": "nil", "nick:NEW": "nil", "nick:ANN": "A",
	} {
		n.wantCached(key, want)
	}
	if report, found := n.audit(false, func() {}); report != (audit.Report{Checked: 10}) {
		t.Fatal(report, found)
	}

	w.exec("INSERT INTO users (id, name, email, nick) VALUES (3, 'C', 'new', 'new'); DELETE FROM orders")
	planted := w.redisKey(n, "name:2")
	w.do("SET", planted, strings.Replace(w.redis.Get(t.Context(), planted).Val(), "other", "wrong", 1))
	w.do("SET", w.redisKey(n, "name:4"), "Value")
	w.do("SET", w.redisKey(n, "name:5"), "Pinned")
	w.do("SET", w.redisKey(n, "name:6"), "Fence")
	report, found := n.audit(true, func() {})
	if want := []string{
		`public.orders id="1": cached, but there is no such row`,
		`public.users email="new": cached as absent, but the row exists`,
		`public.users id="2": differs from the database`,
		`public.users id="3": cached as absent, but the row exists`,
		`public.users id="4": the entry is damaged`,
		`public.users id="6": the entry is damaged`,
		`public.users nick="NEW": cached as absent, but the row exists`,
	}; !slices.Equal(found, want) || report != (audit.Report{Checked: 9, Wrong: 7, Repaired: 7}) {
		t.Errorf("%+v\n%s", report, strings.Join(found, "\n"))
	}
	if report, found := n.audit(false, func() {}); report != (audit.Report{Checked: 2}) {
		t.Error(report, found)
	}
	n.want("email:new", "C")
	n.want("nick:NEW", "C")
	n.want("name:6", "nil")
}

func TestAuditPassesOverWhatIsNotServed(t *testing.T) {
	w := newWorld(t)
	n, other := w.node(setup{}), w.node(setup{mappings: `
  - {key: "name:{id}", table: users, value: name}`})
	other.wantCached("name:2", "other")
	n.wantCached("order:1", "1")
	n.wantCached("nick:late", "nil")
	n.set("nickname:1", "LATE") // a new version outdates the absence
	w.exec("DELETE FROM orders")
	if err := n.EvictTable("orders"); err != nil {
		t.Fatal(err)
	}
	if report, found := n.audit(false, func() {}); report != (audit.Report{NotCompared: 1}) {
		t.Error(report, found)
	}
}

// The row differs at both looks, but a feed has replaced the entry in between.
func TestAuditAllowsForAFeedsDelay(t *testing.T) {
	w := newWorld(t)
	n, visits := w.node(setup{}), 0
	change := func() {
		if err := n.Evict([]schema.Key{n.key("visits:1")}); err != nil {
			t.Error(err)
		}
		n.wantCached("visits:1", strconv.Itoa(visits))
		w.exec("UPDATE users SET visits = visits + 1")
		visits++
	}
	change()
	if report, found := n.audit(false, change); report != (audit.Report{Checked: 1}) {
		t.Error(report, found)
	}
}
