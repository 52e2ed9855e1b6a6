package proxy

import (
	"runtime/debug"

	"github.com/throughline/throughline/backend"
	"github.com/throughline/throughline/proxy/resp"
	"github.com/throughline/throughline/schema"
)

// A handler writes one reply, or returns an error that takes the place of all
// that it wrote and undoes its changes. In a transaction it runs on another
// goroutine and may run again, so it must change nothing but through the call.
type handler func(c *call) error

// A call is a handler's view of one request: its arguments, its rows and the
// place for its reply.
type call struct {
	request
	*resp.Writer
	conn *conn

	tx   *backend.Tx      // set in a transaction
	rows []backend.Result // otherwise a read's rows, one for each key

	// Scratch space, kept so that reads do not allocate.
	json   []byte
	values []schema.Value
	fields []schema.Field
}

func (c *call) invoke() (err error) {
	defer c.conn.server.contain(&err)
	return c.command.run(c)
}

// contain, when deferred, logs a panic and turns it into an error.
func (s *Server) contain(err *error) {
	if cause := recover(); cause != nil {
		s.log.Error("panic while serving a client", "cause", cause, "stack", string(debug.Stack()))
		*err = errInternal
	}
}

// row returns the row of the i'th key.
func (c *call) row(i int) (schema.Row, error) {
	if c.tx != nil {
		return c.tx.Get(c.keys[i])
	}
	return c.rows[i].Row, c.rows[i].Err
}

// value replies with v, or nil for NULL.
func (c *call) value(v schema.Value) {
	if v.Valid {
		c.Strings(v.Text)
	} else {
		c.Null()
	}
}

// boolean replies with 1 or 0.
func (c *call) boolean(b bool) {
	if b {
		c.Int(1)
	} else {
		c.Int(0)
	}
}

// setColumn writes one column of the first key's row.
func (c *call) setColumn(column *schema.Column, text string) error {
	return c.tx.Set(c.keys[0], schema.Field{Column: column, Value: schema.ValueOf(text)})
}

// array replies with n elements. A short request can name a big value many
// times, so the size is checked as the reply grows.
func (c *call) array(n int, element func(i int) error) error {
	c.Array(n)
	return c.elements(n, element)
}

// elements is array without the header.
func (c *call) elements(n int, element func(i int) error) error {
	start := len(c.Buf)
	defer c.conn.replyBuilt()
	for i := range n {
		if err := element(i); err != nil {
			return err
		}
		if err := c.conn.roomForReply(len(c.Buf) - start); err != nil {
			return err
		}
	}
	return nil
}

// integer reads args[i] as a number.
func (c *call) integer(i int) (int64, error) {
	n, ok := resp.ParseInt(c.args[i])
	if !ok {
		return 0, errNotInteger
	}
	return n, nil
}
