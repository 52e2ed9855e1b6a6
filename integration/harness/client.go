package harness

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
)

// Nil is how Reply shows a null reply.
const Nil = "(nil)"

// A Client is a go-redis client with shorthands for tests. A command is one
// string that splits at spaces, and any further arguments as they are.
type Client struct {
	*redis.Client
	t testing.TB
}

// Client connects with RESP3. It never resends a command, so that a test sees
// exactly what the proxy did.
func (p *Proxy) Client() Client {
	return p.ClientWith(redis.Options{MaxRetries: -1, ReadTimeout: 30 * time.Second})
}

// ClientWith connects with these options, and go-redis's defaults for the rest.
func (p *Proxy) ClientWith(options redis.Options) Client {
	options.Addr = p.Addr
	client := redis.NewClient(&options)
	p.t.Cleanup(func() { client.Close() })
	return Client{client, p.t}
}

// Reply runs a command and returns its reply as fmt prints it, Nil, or
// "(error) " and the error.
func (c Client) Reply(command string, args ...any) string {
	var words []any
	for word := range strings.FieldsSeq(command) {
		words = append(words, word)
	}
	reply, err := c.Do(c.t.Context(), append(words, args...)...).Result()
	switch {
	case errors.Is(err, redis.Nil):
		return Nil
	case err != nil:
		return "(error) " + err.Error()
	default:
		return fmt.Sprint(reply)
	}
}

// Expect reports a command whose Reply is not want.
func (c Client) Expect(command, want string) {
	c.t.Helper()
	if got := c.Reply(command); got != want {
		c.t.Errorf("%s = %q, want %q", command, got, want)
	}
}

// Refused reports a command that does not get an ERR which mentions the cause.
func (c Client) Refused(command, cause string) {
	c.t.Helper()
	if got := c.Reply(command); !strings.HasPrefix(got, "(error) ERR ") || !strings.Contains(got, cause) {
		c.t.Errorf("%s = %q, want an ERR that mentions %q", command, got, cause)
	}
}
