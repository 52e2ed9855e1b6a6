package access

import (
	"testing"

	"github.com/throughline/throughline/schema"
)

func TestPermitDoesNotAllocate(t *testing.T) {
	var users Users
	users.Set([]schema.User{{Name: "tenant", Keys: []string{"s:mine*", "mine:*"}}})
	login := NewLogin(&users)
	login.name.Store(new("tenant"))
	keys := [][]byte{[]byte("s:mine"), []byte("mine:a")}
	if allocs := testing.AllocsPerRun(100, func() {
		if err := login.Permit("mget", false, keys); err != nil {
			t.Fatal(err)
		}
	}); allocs != 0 {
		t.Errorf("%v allocations", allocs)
	}
}
