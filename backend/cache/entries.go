package cache

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// This file is one shard's side of reads and writes; lua/prelude.lua
// describes what the keys hold.

// keyPrefix ends in the version of that format.
const keyPrefix = "__throughline:1:"

func (r *remote) epochKey() string       { return r.prefix + "epoch" }
func (r *remote) registryKey() string    { return r.prefix + "leases" }
func (r *remote) key(name string) string { return r.prefix + ":" + name }

func (r *remote) appendKeys(keys, names []string) []string {
	keys = slices.Grow(keys, len(names))
	for _, name := range names {
		keys = append(keys, r.key(name))
	}
	return keys
}

func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:6])
}

// checkServer runs on each new connection before its first use, so that nothing
// is read from a restarted or promoted server under the old epoch.
func (r *remote) checkServer(ctx context.Context, conn *redis.Conn) error {
	return connectScript.Run(ctx, conn, []string{r.epochKey(), r.registryKey()}).Err()
}

// raiseEpoch invalidates everything. The next reader makes a new epoch.
func (r *remote) raiseEpoch(s *session) error {
	return raiseScript.Run(s.ctx, s.client, []string{r.epochKey()}, r.noticeChannel(), r.notice("", nil)).Err()
}

// fetch needs no script: MGET reads the entries and their generations atomically.
func (h *shard) fetch(entries []*Entry) {
	var tables []*Table
	keys := make([]string, 0, len(entries)+2)
	for _, e := range entries {
		keys = append(keys, h.key(e.Name))
		e.anyAgeUntil = e.Source.anyAgeUntil()
		if !slices.Contains(tables, e.Source.table) {
			tables = append(tables, e.Source.table)
		}
	}
	for _, t := range tables {
		keys = append(keys, h.key(t.name))
	}
	keys = append(keys, h.epochKey())

	var stored []string
	var clock *redisClock
	call, asked := h.try, now()
	if slices.ContainsFunc(tables, func(t *Table) bool { return t.Queued }) {
		call = h.insist // the database is no substitute for a pin
	}
	if asked >= h.view.excused || call(func(s *session) (err error) {
		if clock, err = s.readClock(); err == nil {
			stored, err = mget(s, keys)
		}
		return err
	}) != nil {
		for _, e := range entries {
			e.Unasked = true
		}
		return // they are misses
	}
	epoch := stored[len(stored)-1]
	for i, t := range tables {
		var c codec // without a generation only pins count
		if generation, ok := strings.CutPrefix(stored[len(entries)+i], "G"+epoch); ok && epoch != "" && asked < h.servesUntil(t) {
			c = newCodec(generation, t, clock)
		}
		for j, e := range entries {
			if e.Source.table == t {
				c.decode(stored[j], e)
			}
		}
	}
}

// mget reads missing keys as empty strings.
func mget(s *session, keys []string) ([]string, error) {
	args := make([]any, 1, len(keys)+1)
	args[0] = "mget"
	for i := range keys {
		args = append(args, &keys[i]) // a pointer needs no box
	}
	cmd := redis.NewStringSliceCmd(s.ctx, args...)
	_ = s.client.Process(s.ctx, cmd) // the error is cmd's too
	return cmd.Result()
}

func (h *shard) lease(t *Table, entries []*Entry) codec {
	token := newToken()
	keys := h.appendKeys([]string{h.epochKey(), h.key(t.name)}, namesOf(entries))
	var reply []string
	var clock *redisClock
	for _, e := range entries {
		e.anyAgeUntil = e.Source.anyAgeUntil()
		if e.Pin == "" {
			e.Stored = "" // it was no value, and must not pass for the one that is loaded now
		}
	}
	if now() >= h.servesUntil(t) {
		return codec{}
	}
	if err := h.try(func(s *session) (err error) {
		if clock, err = s.readClock(); err == nil {
			reply, err = leaseScript.Run(s.ctx, s.client, keys, token, t.shape, fillLife.Milliseconds()).StringSlice()
		}
		return err
	}); err != nil || len(reply) == 0 {
		return codec{}
	}
	generation, states, values := reply[0], reply[1], reply[2:]
	c, lease := newCodec(generation, t, clock), "L"+generation+token
	for i, e := range entries {
		e.Stored, e.Pin = "", ""
		switch states[i] {
		case 'V':
			c.decode(values[0], e)
			values = values[1:]
			if e.state == overdue {
				e.state = leased // the value serves as the lease, and stays for an outage
			}
		case 'L':
			e.state = awaited
		case '+':
			e.state, e.Stored = leased, lease
		}
	}
	return c
}

func (h *shard) claim(entries []*Entry) (mine []*Entry) {
	if len(entries) == 0 {
		return nil
	}
	keys := make([]string, len(entries))
	for i, e := range entries {
		keys[i] = h.prefix + "reload:" + hex.EncodeToString([]byte(e.Stored[timesAt:][:timeLen])) + e.Name
	}
	// A claim ends in time for another try, should its reload fail.
	life := max(min(entries[0].Source.twentieths(claimLife), fillLife), time.Millisecond)
	// If this fails the next read tries again.
	_ = h.try(func(s *session) error {
		free, err := reloadScript.Run(s.ctx, s.client, keys, life.Milliseconds()).Int64Slice()
		for i := range free {
			if free[i] == 1 {
				mine = append(mine, entries[i])
			}
		}
		return err
	})
	return mine
}

// fill publishes a notice for the values that it finds changed.
func (h *shard) fill(entries []*Entry) {
	// If this fails the leases expire, and the readers have their answers.
	_ = h.try(func(s *session) error {
		clock, err := s.readClock()
		if err != nil {
			return err
		}
		var names, changed []string
		args := append(make([]any, 0, 2+3*len(entries)), h.noticeChannel(), "")
		for _, e := range entries {
			standing, life := e.Stored, int64(0)
			replaces := standing[0] == 'V'
			switch e.Stored = ""; {
			case e.Err == nil:
				generation := standing[1:][:tokenLen] // leases and values both begin with it
				e.Stored, life = newCodec(generation, e.Source.table, clock).encode(e)
			case replaces:
				continue
			}
			if replaces && standing[valueAt:] != e.Value {
				changed = append(changed, e.Name)
			}
			names = append(names, e.Name)
			args = append(args, standing, e.Stored, life)
		}
		if names == nil {
			return nil
		}
		if changed != nil {
			args[1] = h.notice("", changed)
		}
		return fillScript.Run(s.ctx, s.client, h.appendKeys(nil, names), args...).Err()
	})
}

// fence returns the strangers on the rosters of the names' tables.
func (h *shard) fence(f *Fence, all []string) (strangers []string, err error) {
	pinned := false
	for names := range slices.Chunk(all, maxBatch) {
		tables := tablesOfRows(names)
		keys := h.appendRosterKeys(h.appendKeys([]string{h.epochKey(), h.registryKey()}, names), tables)
		if err := h.insist(func(s *session) error {
			return h.announce(func(receipt string) ([]string, error) {
				// A repeated call must not make the same epoch again, hence the new token.
				reply, err := fenceScript.Run(s.ctx, s.client, keys, f.token, fenceLife.Milliseconds(), newToken(),
					h.noticeChannel(), h.notice(receipt, names), h.id, f.overPins, len(tables)).StringSlice()
				if pinned = err == nil && len(reply) == 0; err != nil || pinned {
					return nil, err
				}
				f.epochs[h.number] = cmp.Or(f.epochs[h.number], reply[0])
				found, holders := h.readRosters(f, tables, reply[1:])
				strangers = append(strangers, found...)
				return holders, nil
			})
		}); err != nil {
			return tablesOfRows(all), err
		} else if pinned {
			return nil, ErrPinned
		}
	}
	return strangers, nil
}

func (h *shard) extend(f *Fence, all []string) {
	for names := range slices.Chunk(all, maxBatch) {
		// If this fails the fence may expire, which invalidate finds out.
		_ = h.try(func(s *session) error {
			return extendScript.Run(s.ctx, s.client, h.appendKeys(nil, names), f.token, fenceLife.Milliseconds()).Err()
		})
	}
}

// An outcome is what invalidating has found.
type outcome struct {
	broken    bool // the fence did not stand throughout
	strangers []string
}

func (h *shard) invalidate(f *Fence, all []string) (o outcome, err error) {
	for names := range slices.Chunk(all, maxBatch) {
		if err := h.insist(func(s *session) error { return h.invalidateOn(s, f, names, &o) }); err != nil {
			return outcome{broken: true, strangers: tablesOfRows(all)}, err
		}
	}
	return o, nil
}

func (r *remote) invalidateOn(s *session, f *Fence, names []string, o *outcome) error {
	var epoch string
	if f.epochs != nil {
		epoch = f.epochs[r.number]
	}
	tables := tablesOfRows(names)
	args := []any{f.token, epoch, r.noticeChannel(), r.notice("", names), len(tables)}
	for _, name := range names {
		e, ok := f.fresh[name]
		if !ok {
			break
		}
		args = append(args, e.stored, e.life)
	}
	keys := r.appendRosterKeys(r.appendKeys([]string{r.epochKey()}, names), tables)
	reply, err := invalidateScript.Run(s.ctx, s.client, keys, args...).StringSlice()
	if err != nil {
		return err
	}
	strangers, _ := r.readRosters(f, tables, reply[1:])
	o.broken = o.broken || reply[0] != "1"
	o.strangers = append(o.strangers, strangers...)
	return nil
}
