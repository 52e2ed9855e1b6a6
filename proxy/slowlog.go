package proxy

import (
	"fmt"
	"slices"
	"sync"
	"time"
)

const (
	slowlogSize  = 128
	slowPerBatch = 8 // so that one pipeline does not push out all others
	slowKeys     = 8
)

// A slowlog holds the latest slow commands. It keeps their keys and never their values.
type slowlog struct {
	threshold time.Duration

	mu      sync.Mutex
	entries []slowEntry // the oldest first
	next    int64
}

type slowEntry struct {
	id           int64
	at           time.Time
	took         time.Duration
	words        []string
	addr, client string
}

func (c *conn) logSlow(took time.Duration, requests []request) {
	log := &c.server.slowlog
	for _, req := range requests[:min(len(requests), slowPerBatch)] {
		words := []string{title(req.name())}
		if req.command != nil {
			for name := range req.command.keys.of(req.args) {
				if words = append(words, string(cut(name))); len(words) > slowKeys {
					break
				}
			}
		}
		if rest := len(req.args) - len(words); rest > 0 {
			words = append(words, fmt.Sprintf("... (%d more arguments)", rest))
		}
		log.mu.Lock()
		log.entries = append(log.entries[max(len(log.entries)-slowlogSize+1, 0):],
			slowEntry{log.next, time.Now(), took, words, c.socket.RemoteAddr().String(), c.client.name})
		log.next++
		log.mu.Unlock()
	}
}

func (l *slowlog) newestFirst() []slowEntry {
	l.mu.Lock()
	defer l.mu.Unlock()
	entries := slices.Clone(l.entries)
	slices.Reverse(entries)
	return entries
}

func slowlogGet(c *call) error {
	count := int64(10)
	if len(c.args) > 3 {
		return errorf("unknown subcommand or wrong number of arguments for '%s'. Try SLOWLOG HELP.", cut(c.args[1]))
	} else if len(c.args) == 3 {
		var err error
		if count, err = c.integer(2); err != nil || count < -1 {
			return errorf("count should be greater than or equal to -1")
		}
	}
	entries := c.conn.server.slowlog.newestFirst()
	if count >= 0 {
		entries = entries[:min(count, int64(len(entries)))]
	}
	c.Array(len(entries))
	for _, e := range entries {
		c.Array(6)
		c.Int(e.id)
		c.Int(e.at.Unix())
		c.Int(e.took.Microseconds())
		c.Array(len(e.words))
		c.Strings(e.words...)
		c.Strings(e.addr, e.client)
	}
	return nil
}

func slowlogLen(c *call) error {
	c.Int(int64(len(c.conn.server.slowlog.newestFirst())))
	return nil
}

func slowlogReset(c *call) error {
	log := &c.conn.server.slowlog
	log.mu.Lock()
	defer log.mu.Unlock()
	log.entries = nil
	return c.done(nil)
}
