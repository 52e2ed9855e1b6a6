package cache

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"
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

// timesLen is the size of a stored value's time of loading and life, in milliseconds.
const timesLen = 16

// encode returns what to store for e, and for how many milliseconds.
func encode(generation string, e *Entry) (string, int64) {
	t := e.Source.table
	header := valueHeader(generation, t)
	times := binary.BigEndian.AppendUint64(make([]byte, 0, timesLen), uint64(e.loaded.UnixMilli()))
	times = binary.BigEndian.AppendUint64(times, uint64(e.Life.Milliseconds()))
	return header + string(times) + e.Value, (e.Life + t.StaleFor).Milliseconds()
}

// pinLife bounds the local copy of a pinned row, which notices normally end first.
const pinLife = time.Second

// decode answers e if stored is a pin, or a value with this header.
func decode(stored, header string, e *Entry) {
	if e.Stored, e.Pin = stored, pinIn(stored); e.Pin != "" {
		if value, whole := e.Source.table.Unpin(e.Pin); whole {
			e.Value, e.Life, e.loaded, e.state = value, pinLife, time.Now(), found
		}
		return
	}
	rest, ok := strings.CutPrefix(stored, header)
	if !ok || header == "" || len(rest) < timesLen {
		return
	}
	times := []byte(rest[:timesLen])
	e.loaded = time.UnixMilli(int64(binary.BigEndian.Uint64(times)))
	e.Life = time.Duration(binary.BigEndian.Uint64(times[8:])) * time.Millisecond
	e.Value, e.state = rest[timesLen:], found
}

func valueHeader(generation string, t *Table) string { return "V" + generation + t.shape }

// fetch needs no script: MGET reads the entries and their generations atomically.
func (h *shard) fetch(entries []*Entry) {
	var tables []*Table
	keys := make([]string, 0, len(entries)+2)
	for _, e := range entries {
		keys = append(keys, h.key(e.Name))
		if !slices.Contains(tables, e.Source.table) {
			tables = append(tables, e.Source.table)
		}
	}
	for _, t := range tables {
		keys = append(keys, h.key(t.name))
	}
	keys = append(keys, h.epochKey())

	var stored []string
	call, asked := h.try, now()
	if slices.ContainsFunc(tables, func(t *Table) bool { return t.Queued }) {
		call = h.insist // the database is no substitute for a pin
	}
	if asked >= h.view.excused || call(func(s *session) (err error) {
		stored, err = mget(s, keys)
		return err
	}) != nil {
		for _, e := range entries {
			e.Unasked = true
		}
		return // they are misses
	}
	epoch := stored[len(stored)-1]
	for i, t := range tables {
		var header string // without a generation only pins count
		if generation, ok := strings.CutPrefix(stored[len(entries)+i], "G"+epoch); ok && epoch != "" && asked < h.servesUntil(t) {
			header = valueHeader(generation, t)
		}
		for j, e := range entries {
			if e.Source.table == t {
				decode(stored[j], header, e)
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

func (h *shard) lease(t *Table, entries []*Entry) string {
	token := newToken()
	keys := h.appendKeys([]string{h.epochKey(), h.key(t.name)}, namesOf(entries))
	var reply []string
	for _, e := range entries {
		if e.Pin == "" {
			e.Stored = "" // it was no value, and must not pass for the one that is loaded now
		}
	}
	if now() >= h.servesUntil(t) {
		return ""
	}
	if err := h.try(func(s *session) (err error) {
		reply, err = leaseScript.Run(s.ctx, s.client, keys, token, t.shape, fillLife.Milliseconds()).StringSlice()
		return err
	}); err != nil || len(reply) == 0 {
		return ""
	}
	generation, states, values := reply[0], reply[1], reply[2:]
	header, lease := valueHeader(generation, t), "L"+generation+token
	for i, e := range entries {
		e.Stored, e.Pin = "", ""
		switch states[i] {
		case 'V':
			decode(values[0], header, e)
			values = values[1:]
		case 'L':
			e.state = awaited
		case '+':
			e.state, e.Stored = leased, lease
		}
	}
	return generation
}

func (h *shard) claim(entries []*Entry) (mine []*Entry) {
	if len(entries) == 0 {
		return nil
	}
	keys := make([]string, len(entries))
	for i, e := range entries {
		keys[i] = fmt.Sprint(h.prefix, "reload:", e.loaded.UnixMilli(), ":", e.Name)
	}
	// If this fails the next read tries again.
	_ = h.try(func(s *session) error {
		free, err := reloadScript.Run(s.ctx, s.client, keys, fillLife.Milliseconds()).Int64Slice()
		for i := range free {
			if free[i] == 1 {
				mine = append(mine, entries[i])
			}
		}
		return err
	})
	return mine
}

func (h *shard) fill(entries []*Entry) {
	args := make([]any, 0, 3*len(entries))
	for _, e := range entries {
		standing, life := e.Stored, int64(0)
		if e.Stored = ""; e.Err == nil {
			e.Stored, life = encode(standing[1:][:tokenLen], e) // leases and values both begin with their generation
		}
		args = append(args, standing, e.Stored, life)
	}
	// If this fails the leases expire, and the readers have their answers.
	_ = h.try(func(s *session) error {
		return fillScript.Run(s.ctx, s.client, h.appendKeys(nil, namesOf(entries)), args...).Err()
	})
}

func (h *shard) fence(f *Fence, all []string) error {
	var first string
	pinned := false
	for names := range slices.Chunk(all, maxBatch) {
		keys := h.appendKeys([]string{h.epochKey(), h.registryKey()}, names)
		if err := h.insist(func(s *session) error {
			return h.announce(func(receipt string) ([]string, error) {
				// A repeated call must not make the same epoch again, hence the new token.
				reply, err := fenceScript.Run(s.ctx, s.client, keys, f.token, fenceLife.Milliseconds(), newToken(),
					h.noticeChannel(), h.notice(receipt, names), h.id, f.overPins).StringSlice()
				if pinned = err == nil && len(reply) == 0; err != nil || pinned {
					return nil, err
				}
				first = cmp.Or(first, reply[0])
				return reply[1:], nil
			})
		}); err != nil {
			return err
		} else if pinned {
			return ErrPinned
		}
	}
	f.epochs[h.number] = first
	return nil
}

func (h *shard) extend(f *Fence, all []string) {
	for names := range slices.Chunk(all, maxBatch) {
		// If this fails the fence may expire, which invalidate finds out.
		_ = h.try(func(s *session) error {
			return extendScript.Run(s.ctx, s.client, h.appendKeys(nil, names), f.token, fenceLife.Milliseconds()).Err()
		})
	}
}

func (h *shard) invalidate(f *Fence, all []string) (bool, error) {
	intact := true
	for names := range slices.Chunk(all, maxBatch) {
		if err := h.insist(func(s *session) error {
			stood, err := h.invalidateOn(s, f, names)
			intact = intact && stood
			return err
		}); err != nil {
			return false, err
		}
	}
	return intact, nil
}

func (r *remote) invalidateOn(s *session, f *Fence, names []string) (intact bool, err error) {
	var epoch string
	if f.epochs != nil {
		epoch = f.epochs[r.number]
	}
	args := []any{f.token, epoch, r.noticeChannel(), r.notice("", names)}
	for _, name := range names {
		e, ok := f.fresh[name]
		if !ok {
			break
		}
		args = append(args, e.stored, e.life)
	}
	return invalidateScript.Run(s.ctx, s.client, r.appendKeys([]string{r.epochKey()}, names), args...).Bool()
}
