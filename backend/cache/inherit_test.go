package cache

import "testing"

func TestStandingFenceOutlivesASingleNodesCache(t *testing.T) {
	old, _ := Open(Options{})
	heir, _ := Open(Options{})
	doubted, other := &Entry{Name: Prefix("t") + "1"}, &Entry{Name: Prefix("t") + "2"}
	fence, _ := old.Raise([]string{doubted.Name}, false)
	old.Close()
	heir.Adopt(fence)
	heir.shared.lease(heir.Table("t", TableOptions{}), []*Entry{doubted, other})
	if doubted.state == leased || other.state != leased {
		t.Errorf("the fenced entry is in state %d, and the other in %d", doubted.state, other.state)
	}
}
