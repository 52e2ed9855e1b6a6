package passthrough

import (
	"bytes"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/throughline/throughline/backend/topology"
	"github.com/throughline/throughline/proxy/resp"
)

// A Subscriber holds one client's subscriptions, on RESP3 links of its own. One
// link is enough, but for a cluster's shard channels and keyspace notifications,
// which never leave their master.
type Subscriber struct {
	upstream *Upstream
	listener Listener
	main     *Link
	others   map[string]*Link
	stop     func() // of OnMove, once notifications are wanted
	lost     atomic.Bool

	mu     sync.Mutex       // held while the listener hears a push
	shards map[string]*Link // a cluster's shard channels
}

// NewSubscriber connects a Subscriber, which the caller must close.
func (u *Upstream) NewSubscriber(listener Listener) (*Subscriber, error) {
	masters, err := u.Masters()
	if err != nil {
		return nil, err
	}
	s := &Subscriber{upstream: u, listener: listener, others: map[string]*Link{}, shards: map[string]*Link{}}
	if s.main, err = s.dial(masters[0]); err != nil {
		return nil, err
	}
	return s, nil
}

func (s *Subscriber) dial(addr string) (*Link, error) {
	hear := s.listener.Push
	if isMain := s.main == nil; s.upstream.Clustered() {
		hear = func(push resp.Reply) { s.hear(push, isMain) }
	}
	return s.upstream.Dial(addr, Target{DB: s.upstream.Home(), RESP3: true}, Listener{Push: hear, Lost: s.lose})
}

func (s *Subscriber) linkTo(addr string) (*Link, error) {
	if addr == s.main.addr {
		return s.main, nil
	} else if l := s.others[addr]; l != nil {
		return l, nil
	}
	l, err := s.dial(addr)
	if err == nil {
		s.others[addr] = l
	}
	return l, err
}

func (s *Subscriber) lose() {
	s.lost.Store(true)
	s.listener.Lost()
}

// Lost reports whether messages may have been missed.
func (s *Subscriber) Lost() bool { return s.lost.Load() }

// Close returns once the Listener will hear no more.
func (s *Subscriber) Close() {
	if s.stop != nil {
		s.stop()
	}
	s.main.Close()
	for _, l := range s.others {
		l.Close()
	}
}

// Change runs one of the six commands that subscribe and unsubscribe, and returns
// after the Listener has heard the confirmations. The reply is Redis's error, or nil.
func (s *Subscriber) Change(name string, args [][]byte) (resp.Reply, error) {
	switch {
	case !s.upstream.Clustered():
	case name == "ssubscribe":
		return s.joinShards(args[1:])
	case name == "sunsubscribe":
		return nil, s.leaveShards(args[1:])
	default:
		if refusal, err := s.changeOthers(name, args); refusal != nil || err != nil {
			return refusal, err
		}
	}
	return s.main.subscribe(args)
}

// wantsNotifications reports whether a subscription may be to keyspace notifications.
func wantsNotifications(name []byte) bool { return bytes.HasPrefix(name, []byte("__key")) }

// isNotification tells a master's own messages from those that all masters repeat.
func isNotification(channel []byte) bool {
	return bytes.HasPrefix(channel, []byte("__keyspace@")) || bytes.HasPrefix(channel, []byte("__keyevent@"))
}

// changeOthers repeats on the other masters what concerns notifications.
func (s *Subscriber) changeOthers(name string, args [][]byte) (resp.Reply, error) {
	if !strings.HasSuffix(name, "unsubscribe") {
		names := slices.DeleteFunc(slices.Clone(args[1:]), func(name []byte) bool { return !wantsNotifications(name) })
		if len(names) == 0 {
			return nil, nil
		}
		args = slices.Concat(args[:1], names)
		if s.stop == nil {
			s.stop = s.upstream.OnMove(func(otherMasters bool) {
				if otherMasters {
					s.lose()
				}
			})
		}
		for _, addr := range s.upstream.layout.Load().Masters {
			if _, err := s.linkTo(addr); err != nil {
				return nil, err
			}
		}
	}
	for _, l := range s.others {
		if refusal, err := l.subscribe(args); refusal != nil || err != nil {
			return refusal, err
		}
	}
	return nil, nil
}

func (s *Subscriber) joinShards(channels [][]byte) (resp.Reply, error) {
	for _, channel := range channels {
		var l *Link
		refusal, err := s.upstream.chase(&trip{slot: topology.Slot(channel)}, func(addr string) (_ resp.Reply, err error) {
			if l, err = s.linkTo(addr); err != nil {
				return nil, err
			}
			return l.subscribe([][]byte{[]byte("SSUBSCRIBE"), channel})
		})
		if refusal != nil || err != nil {
			return refusal, err
		}
		s.mu.Lock()
		s.shards[string(channel)] = l
		s.mu.Unlock()
	}
	return nil, nil
}

func (s *Subscriber) leaveShards(channels [][]byte) error {
	if len(channels) == 0 {
		s.mu.Lock()
		channels = Args(slices.Sorted(maps.Keys(s.shards))...)
		s.mu.Unlock()
	}
	if len(channels) == 0 {
		_, err := s.main.subscribe(Args("SUNSUBSCRIBE"))
		return err
	}
	for _, channel := range channels {
		s.mu.Lock()
		l := s.shards[string(channel)]
		delete(s.shards, string(channel))
		s.mu.Unlock()
		if l != nil { // if it answers MOVED, the subscription has ended too
			if _, err := l.subscribe([][]byte{[]byte("SUNSUBSCRIBE"), channel}); err != nil {
				return err
			}
		}
		s.mu.Lock()
		s.confirm("sunsubscribe", channel)
		s.mu.Unlock()
	}
	return nil
}

// confirm counts the shard channels of all masters.
func (s *Subscriber) confirm(kind string, channel []byte) {
	s.listener.Push(resp.PushOf(kind, resp.BulkOf(string(channel)), resp.IntOf(int64(len(s.shards)))))
}

// hear makes the pushes of several masters look like those of one server.
func (s *Subscriber) hear(push resp.Reply, isMain bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	parts := push.Elements()
	if len(parts) < 3 {
		return
	}
	switch kind, channel := string(parts[0].Text()), parts[len(parts)-2]; {
	case kind == "ssubscribe":
		s.shards[string(channel.Text())] = nil // joinShards knows the link
		s.confirm(kind, channel.Text())
	case kind == "sunsubscribe" && !channel.IsNull():
		if _, wanted := s.shards[string(channel.Text())]; wanted { // its slot has moved
			s.lose()
		}
	case isMain, kind == "smessage", strings.HasSuffix(kind, "message") && isNotification(channel.Text()):
		s.listener.Push(push)
	}
}
