package cache

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/throughline/throughline/internal/batch"
)

// This file is the Redis tier's side of reads and writes; lua/prelude.lua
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
func (r *remote) raiseEpoch(ctx context.Context, s *session) error {
	return raiseScript.Run(ctx, s.client, []string{r.epochKey()}, r.noticeChannel(), r.notice("", nil)).Err()
}

// timesLen is the size of a stored value's time of loading and life, in milliseconds.
const timesLen = 16

func encode(header string, e *Entry) []byte {
	buf := append(make([]byte, 0, len(header)+timesLen+len(e.Value)), header...)
	buf = binary.BigEndian.AppendUint64(buf, uint64(e.loaded.UnixMilli()))
	buf = binary.BigEndian.AppendUint64(buf, uint64(e.Life.Milliseconds()))
	return append(buf, e.Value...)
}

// decode answers e if stored is a value with this header.
func decode(stored, header string, e *Entry) {
	rest, ok := strings.CutPrefix(stored, header)
	if !ok || len(rest) < timesLen {
		return
	}
	times := []byte(rest[:timesLen])
	e.loaded = time.UnixMilli(int64(binary.BigEndian.Uint64(times)))
	e.Life = time.Duration(binary.BigEndian.Uint64(times[8:])) * time.Millisecond
	e.Value, e.state = rest[timesLen:], found
}

func valueHeader(generation string, t *Table) string { return "V" + generation + t.shape }

func (r *remote) fetch(entries []*Entry) {
	for part := range slices.Chunk(entries, maxBatch) {
		_ = r.fetches.Do(part, batch.Terms{Size: len(part)}) // without a deadline it cannot time out
	}
}

// fetchAll needs no script: MGET reads the entries and their generations atomically.
func (r *remote) fetchAll(_ context.Context, requests [][]*Entry) {
	entries := slices.Concat(requests...)
	var tables []*Table
	keys := make([]string, 0, len(entries)+2)
	for _, e := range entries {
		keys = append(keys, r.key(e.Name))
		if !slices.Contains(tables, e.Source.table) {
			tables = append(tables, e.Source.table)
		}
	}
	for _, t := range tables {
		keys = append(keys, r.key(t.name))
	}
	keys = append(keys, r.epochKey())

	var stored []string
	if err := r.try(func(s *session) (err error) {
		stored, err = mget(s, keys)
		return err
	}); err != nil {
		return // they are misses
	}
	epoch := stored[len(stored)-1]
	for i, t := range tables {
		generation, ok := strings.CutPrefix(stored[len(entries)+i], "G"+epoch)
		if !ok || epoch == "" {
			continue
		}
		header := valueHeader(generation, t)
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

func (r *remote) lease(t *Table, entries []*Entry) func([]*Entry) {
	token := newToken()
	keys := r.appendKeys([]string{r.epochKey(), r.key(t.name)}, namesOf(entries))
	var reply []string
	if err := r.try(func(s *session) (err error) {
		reply, err = leaseScript.Run(s.ctx, s.client, keys, token, t.shape, fillLife.Milliseconds()).StringSlice()
		return err
	}); err != nil || len(reply) == 0 {
		return nil
	}
	generation, states, values := reply[0], reply[1], reply[2:]
	header := valueHeader(generation, t)
	for i, e := range entries {
		switch states[i] {
		case 'V':
			decode(values[0], header, e)
			values = values[1:]
		case 'L':
			e.state = awaited
		case '+':
			e.state = leased
		}
	}
	return func(mine []*Entry) {
		args := append(make([]any, 0, 1+2*len(mine)), "L"+generation+token)
		for _, e := range mine {
			if e.Err == nil {
				args = append(args, encode(header, e), e.Life.Milliseconds())
			} else {
				args = append(args, "", 0)
			}
		}
		// If this fails the leases expire, and the readers have their answers.
		_ = r.try(func(s *session) error {
			return fillScript.Run(s.ctx, s.client, r.appendKeys(nil, namesOf(mine)), args...).Err()
		})
	}
}

func (r *remote) fence(f *Fence) error {
	var first string
	for names := range slices.Chunk(f.names, maxBatch) {
		keys := r.appendKeys([]string{r.epochKey(), r.registryKey()}, names)
		if err := r.insist(func(s *session) error {
			return r.announce(func(receipt string) ([]string, error) {
				// A repeated call must not make the same epoch again, hence the new token.
				reply, err := fenceScript.Run(s.ctx, s.client, keys, f.token, fenceLife.Milliseconds(), newToken(),
					r.noticeChannel(), r.notice(receipt, names), r.id).StringSlice()
				if err != nil {
					return nil, err
				}
				first = cmp.Or(first, reply[0])
				return reply[1:], nil
			})
		}); err != nil {
			return err
		}
	}
	f.epoch = first
	return nil
}

func (r *remote) extend(f *Fence) {
	for names := range slices.Chunk(f.names, maxBatch) {
		// If this fails the fence may expire, which invalidate finds out.
		_ = r.try(func(s *session) error {
			return extendScript.Run(s.ctx, s.client, r.appendKeys(nil, names), f.token, fenceLife.Milliseconds()).Err()
		})
	}
}

func (r *remote) invalidate(f *Fence) (bool, error) {
	intact := f.epoch != ""
	for names := range slices.Chunk(f.names, maxBatch) {
		if err := r.insist(func(s *session) error {
			stood, err := r.invalidateOn(s, f, names)
			intact = intact && stood
			return err
		}); err != nil {
			return false, err
		}
	}
	return intact, nil
}

func (r *remote) invalidateOn(s *session, f *Fence, names []string) (intact bool, err error) {
	keys := r.appendKeys([]string{r.epochKey()}, names)
	return invalidateScript.Run(s.ctx, s.client, keys, f.token, f.epoch, r.noticeChannel(), r.notice("", names)).Bool()
}

func (r *remote) invalidateAll() error {
	return r.insist(func(s *session) error { return r.raiseEpoch(s.ctx, s) })
}
