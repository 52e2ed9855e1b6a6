package glob

import (
	"slices"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/throughline/throughline/internal/testserver"
)

func TestGlobIsRedis(t *testing.T) {
	client := redis.NewClient(&redis.Options{Addr: testserver.StartRedis(t).Addr})
	defer client.Close()
	pipeline := client.Pipeline()
	keys := []string{"a", "b", "ab", "ba", "aab", "abab", "-", "^", "]", "[", `\`, "*", "a]"}
	for _, key := range keys {
		pipeline.Set(t.Context(), key, "1", 0)
	}
	const alphabet = `ab*?[]^-\`
	found := map[string]*redis.StringSliceCmd{}
	for n := range 7380 { // every pattern of up to four bytes
		var pattern []byte
		for n++; n > 0; n = (n - 1) / len(alphabet) {
			pattern = append(pattern, alphabet[(n-1)%len(alphabet)])
		}
		found[string(pattern)] = pipeline.Keys(t.Context(), string(pattern))
	}
	if _, err := pipeline.Exec(t.Context()); err != nil {
		t.Fatal(err)
	}
	for pattern, reply := range found {
		for _, key := range keys {
			if want := slices.Contains(reply.Val(), key); Match([]byte(pattern), []byte(key)) != want {
				t.Fatalf("%s on %s: want %v", pattern, key, want)
			}
		}
	}
}
