package passthrough

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/throughline/throughline/backend/topology"
	"github.com/throughline/throughline/proxy/resp"
)

// This file divides commands into parts, each for one master of a cluster.

// A Refusal is the error reply, code included, to what a cluster cannot do.
type Refusal string

func (r Refusal) Error() string { return string(r) }

const errCrossSlot Refusal = "CROSSSLOT Keys in request don't hash to the same slot. Redis is a cluster: " +
	"give the keys of a command or transaction one hash tag, as in {cart7}:items and {cart7}:total"

// A part is a command, or a whole transaction, for one master.
type part struct {
	trip
	args        [][]byte
	transaction *Batch // in place of args
	keys        [][]byte

	to    string // where it went last
	sent  *Batch // and in what,
	first int    // at which place
	err   error  // overrides the replies
	done  bool
}

// A plan is the parts of one command, and the way to make one reply of theirs.
type plan struct {
	parts []part
	merge merger // nil if the reply of the one part stands
	err   error
}

// divisible are the commands that mean the same key by key, with the number of
// arguments that each key takes up.
var divisible = map[string]struct {
	step  int
	merge merger
}{
	"mget": {1, concatenate}, "mset": {2, first},
	"del": {1, sum}, "unlink": {1, sum}, "exists": {1, sum}, "touch": {1, sum},
}

// everywhere are the commands that every master must run.
var everywhere = map[string]merger{
	"keys": union, "dbsize": sum, "randomkey": anyOne,
	"script|load": first, "script|flush": first, "script|exists": every,
	"function|load": first, "function|delete": first, "function|flush": first, "function|restore": first,
	"pubsub|channels": union, "pubsub|shardchannels": union,
	"pubsub|numpat": sum, "pubsub|numsub": sumByName, "pubsub|shardnumsub": sumByName,
}

func (u *Upstream) plan(c call, masters []string) plan {
	if c.master != "" {
		return plan{parts: []part{onMaster(c.master, c.args)}}
	}
	name, keys, err := u.describe(c)
	if err != nil {
		return plan{err: err}
	}
	if name == "scan" {
		return planScan(c.args, masters)
	}
	if merge := everywhere[name]; merge != nil {
		p := plan{merge: merge}
		for _, master := range masters {
			p.parts = append(p.parts, onMaster(master, c.args))
		}
		return p
	}
	slot, err := slotOf(keys)
	how, ok := divisible[name]
	if err == nil || !ok {
		return plan{parts: []part{{trip: trip{slot: slot}, args: c.args, keys: keys}}, err: err}
	}
	p := plan{merge: how.merge, parts: make([]part, 0, len(keys))}
	for own := range slices.Chunk(c.args[1:], how.step) {
		p.parts = append(p.parts, part{trip: trip{slot: topology.Slot(own[0])}, args: slices.Concat(c.args[:1], own), keys: own[:1]})
	}
	return p
}

// onMaster asks, so that a script reaches the keys of a slot that is being imported.
func onMaster(addr string, args [][]byte) part {
	return part{trip: trip{slot: noSlot, addr: addr, asking: true}, args: args}
}

// planTransaction makes one part of a batch that goes from MULTI to EXEC.
func (u *Upstream) planTransaction(b *Batch) (part, error) {
	p := part{transaction: b}
	for _, c := range b.calls {
		name, keys, err := u.describe(c)
		if err != nil {
			return p, err
		}
		if everywhere[name] != nil || name == "scan" || name == "flushdb" || name == "flushall" {
			return p, Refusal(fmt.Sprintf("ERR %s covers all masters of the Redis Cluster, so it cannot be in a transaction",
				strings.ToUpper(strings.ReplaceAll(name, "|", " "))))
		}
		p.keys = append(p.keys, keys...)
	}
	var err error
	p.slot, err = slotOf(p.keys)
	return p, err
}

// describe returns a call's name, and the arguments that choose its slot.
func (u *Upstream) describe(c call) (name string, keys [][]byte, err error) {
	cmd, err := u.Lookup(c.args)
	if cmd == nil {
		return c.name, nil, err
	}
	name = c.name
	if name == "" {
		name = cmd.Name
	}
	if name == "spublish" {
		return name, c.args[1:2], nil
	}
	keys, err = u.AppendKeys(nil, cmd, c.args)
	return name, keys, err
}

func slotOf(keys [][]byte) (int, error) {
	if len(keys) == 0 {
		return noSlot, nil
	}
	slot := topology.Slot(keys[0])
	if slices.ContainsFunc(keys[1:], func(key []byte) bool { return topology.Slot(key) != slot }) {
		return noSlot, errCrossSlot
	}
	return slot, nil
}

// mayFollow reports whether p can be sent before the reply to last, which is for
// the same slot, has come. It cannot if it might run where last is turned away:
// a moving slot refuses a command that finds only some of its keys, and takes
// the next one, for a key that is still there.
func (p *part) mayFollow(last *part) bool {
	return p.to == last.to && p.asking == last.asking &&
		(len(last.keys) == 1 || !p.asking && slices.EqualFunc(p.keys, last.keys, bytes.Equal))
}

// reply returns the reply to the part's i'th command.
func (p *part) reply(i int) (resp.Reply, error) {
	if p.err != nil {
		return nil, p.err
	}
	return p.sent.Reply(p.first + i)
}

// verdict returns the part's reply, or why its transaction did not run.
func (p *part) verdict() resp.Reply {
	if p.transaction == nil {
		reply, _ := p.reply(0)
		return reply
	}
	return p.sent.objection(p.first, p.transaction.Len())
}

// result merges the replies. It is ErrNotSent only if no part has run.
func (p *plan) result() (resp.Reply, error) {
	if p.err != nil {
		return nil, p.err
	} else if p.merge == nil {
		return p.parts[0].reply(0)
	}
	var replies []resp.Reply
	var refusal resp.Reply
	var failure error
	for i := range p.parts {
		switch reply, err := p.parts[i].reply(0); {
		case err != nil && !errors.Is(err, ErrNotSent):
			return nil, err
		case err != nil:
			failure = err
		case reply.IsError():
			refusal = reply
		default:
			replies = append(replies, reply)
		}
	}
	switch {
	case len(replies) == len(p.parts):
		return p.merge(replies), nil
	case len(replies) > 0 && refusal != nil:
		return nil, fmt.Errorf("%w: %s", errPartly, refusal.Text())
	case len(replies) > 0:
		return nil, fmt.Errorf("%w: %s", errPartly, failure.Error())
	case refusal != nil:
		return refusal, nil
	}
	return nil, failure
}
