package cache

import (
	"encoding/binary"
	"time"
)

// clockLife is how long one reading of Redis's clock is used.
const clockLife = time.Second

// timeLen is the size of an encoded instant.
const timeLen = 8

// A redisClock turns this process's instants into times of one Redis, and back,
// so that ages do not depend on the proxies' wall clocks. Both ways err early.
type redisClock struct {
	asked, answered instant
	read            time.Duration // since 1970, somewhere between the two
}

func (c *redisClock) encode(at instant) string {
	return string(binary.BigEndian.AppendUint64(nil, uint64(c.read+at-c.answered)))
}

func (c *redisClock) decode(text string) instant {
	at := time.Duration(binary.BigEndian.Uint64([]byte(text))) - c.read + c.asked
	return min(at, now()) // Redis's clock may have been set back
}

func (s *session) readClock() (*redisClock, error) {
	asked := now()
	if c := s.clock.Load(); c != nil && asked-c.asked < clockLife {
		return c, nil
	}
	read, err := s.client.Time(s.ctx).Result()
	if err != nil {
		return nil, err
	}
	c := &redisClock{asked: asked, answered: now(), read: time.Duration(read.UnixNano())}
	s.clock.Store(c)
	return c, nil
}
