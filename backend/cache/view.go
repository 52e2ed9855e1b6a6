package cache

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"strconv"
	"strings"

	"github.com/throughline/throughline/backend/topology"
)

// clusterShards is how many hash slots of a cluster hold entries. A script may
// touch one slot only, so each costs a lease and a notice connection, and cuts
// batches finer. It divides evenly among 3, 4, 6 or 12 masters.
const clusterShards = 12

// hashTags returns a tag for each shard, whose slots lie in equal parts of the range.
func hashTags() []string {
	tags := make([]string, clusterShards)
	for n := 0; slices.Contains(tags, ""); n++ {
		tag := "{" + strconv.Itoa(n) + "}"
		if i := topology.Slot(tag) * clusterShards / topology.Slots; tags[i] == "" {
			tags[i] = tag
		}
	}
	return tags
}

// A view is one reading of the epoch record.
type view struct {
	recorded bool // it is installed
	shards   []shard
	home     map[string]bool
	until    instant // the end of the lease
	// excused is until, or later while the database does not answer.
	excused  instant
	replaced chan struct{}
}

// A shard is the Redis connection of some entries, as one view allows its use.
type shard struct {
	*remote
	standing
	view *view
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// shardOf places an entry. The queue is on the first shard.
func (v *view) shardOf(name []byte) *shard {
	if len(v.shards) == 1 {
		return &v.shards[0]
	}
	if table, _, _ := bytes.Cut(name, []byte{0}); v.home[string(table)] {
		return &v.shards[0]
	}
	sum := ^uint32(0)
	for _, b := range name { // crc32.Checksum would move name to the heap
		sum = castagnoli[byte(sum)^b] ^ sum>>8
	}
	return &v.shards[^sum%clusterShards]
}

// spread divides items among the shards, in order. Every shard has its own
// generation of a table, and so gets each table's name.
func spread[T any](v *view, items []T, name func(T) string) [][]T {
	if len(v.shards) == 1 {
		return [][]T{items}
	}
	parts := make([][]T, len(v.shards))
	for _, item := range items {
		if strings.Contains(name(item), "\x00") {
			i := v.shardOf([]byte(name(item))).number
			parts[i] = append(parts[i], item)
			continue
		}
		for i := range parts {
			parts[i] = append(parts[i], item)
		}
	}
	return parts
}

func entryName(e *Entry) string { return e.Name }
func itself(name string) string { return name }

// each calls do at once for all shards that have a part, and returns their errors by shard.
func each[T any](v *view, parts [][]T, do func(*shard, []T) error) []error {
	errs, done, last, others := make([]error, len(parts)), make(chan struct{}, len(parts)), -1, 0
	for i, part := range parts {
		if len(part) == 0 {
			continue
		}
		if earlier := last; earlier >= 0 {
			others++
			go func() {
				errs[earlier] = do(&v.shards[earlier], parts[earlier])
				done <- struct{}{}
			}()
		}
		last = i
	}
	if last >= 0 {
		errs[last] = do(&v.shards[last], parts[last])
	}
	for range others {
		<-done
	}
	return errs
}

func firstOf(errs []error) error {
	for _, err := range errs {
		if err != nil {
			return err
		}
	}
	return nil
}

// servesUntil returns when the record stops allowing t's entries to be served
// from h. A nil t stands for any table.
func (h *shard) servesUntil(t *Table) instant {
	switch {
	case h.Phase == moving, h.Phase != on && (t == nil || !t.Queued): // nobody writes a queued table without a fence
		return 0
	case t == nil || t.Strong:
		return h.view.until
	}
	return h.view.excused
}

// named reports whether the deployment, as last asked, has the same master as the view.
func (h *shard) named() bool {
	found := h.tier.found.Load()
	return found != nil && (*found)[h.number].Master == h.Master
}

// A Premature is a write that the epoch record does not allow yet. Cache.Await waits until it does.
type Premature struct {
	cause      error // of a failed call, if there was one
	cutOff     []int // the shards that must be off
	unrecorded bool  // they cannot be, for lack of a record
}

var errSwitching = fmt.Errorf("%w: the proxies are changing masters, or the epoch record cannot be read", ErrAway)

func (p *Premature) Error() string {
	if p.unrecorded {
		return p.cause.Error() + "; going on without it needs the epoch record, so run `throughline install`"
	}
	return p.Unwrap().Error()
}

func (p *Premature) Unwrap() error {
	if p.cause == nil {
		return errSwitching
	}
	return p.cause
}

// Unfenced reports whether the wait is for leave to go without Redis.
func (p *Premature) Unfenced() bool { return p.cause != nil }

// judge returns a Premature if one of the shards that failed may still be read.
func (t *tier) judge(v *view, errs []error) error {
	p := &Premature{cause: firstOf(errs), unrecorded: !v.recorded}
	for i, err := range errs {
		if errors.Is(err, ErrPinned) {
			return err
		} else if err != nil && (v.shards[i].Phase != off || now() >= v.until) {
			p.cutOff = append(p.cutOff, i)
		}
	}
	if p.cutOff == nil {
		return p.cause
	}
	return p
}

// gravest returns an error that asks for all the waiting that a and b do.
func gravest(a, b error) error {
	first, waitsA := errors.AsType[*Premature](a)
	second, waitsB := errors.AsType[*Premature](b)
	switch {
	case !waitsB:
		return cmp.Or(a, b)
	case !waitsA, !second.Unfenced():
		return b
	case !first.Unfenced():
		return a
	}
	return &Premature{first.cause, slices.Concat(first.cutOff, second.cutOff), first.unrecorded || second.unrecorded}
}
