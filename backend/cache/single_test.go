package cache

import (
	"testing"

	"github.com/throughline/throughline/backend/cache/shared"
)

func TestStandingFenceOutlivesASingleNodesCache(t *testing.T) {
	old, heir := open(t, ""), open(t, "")
	doubted, other := shared.Prefix("t")+"1", shared.Prefix("t")+"2"
	fence, _ := old.Raise(FenceOptions{Names: []string{doubted}})
	done := heir.Succeed(old.Cache)
	if !heir.read(other).Unkept {
		t.Error("an entry is cached while the old one may write")
	}
	old.Close()
	done()
	heir.Adopt(fence)
	if !heir.read(doubted).Unkept || heir.read(other).Unkept {
		t.Error("only the fenced entry should stay out of the cache")
	}
	if err := fence.Lift(); err != nil || heir.read(doubted).Unkept {
		t.Error("the fence stands after it is lifted; error:", err)
	}
}
