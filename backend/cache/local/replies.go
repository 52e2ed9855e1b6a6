package local

import (
	"encoding/binary"
	"sync"

	"github.com/cespare/xxhash/v2"

	"github.com/throughline/throughline/backend/clock"
)

// The reply cache keeps what callers make of hot copies, such as a whole reply
// under the bytes of its request. A hit in the LRU follows three pointers and
// still has to be rendered; one here is a compare and a copy of adjacent bytes.
//
// Nothing is ever removed. A record is good while its Stamp is, and is
// overwritten when its segment's ring comes round.

const (
	// repliesShare is the part of the tier's bytes that replies get, up to maxReplies.
	repliesShare = 16
	maxReplies   = 16 << 20
	maxRecord    = 4 << 10
	// A ring has an index slot for this many of its bytes.
	bytesPerSlot = 256
	ways         = 4
	// admitEvery spares most reads of a large, even key space the cost of a record.
	admitEvery = 4
)

// A Stamp says for how long a copy is good.
type Stamp struct {
	stripe, shard uint16
	notices       uint32
	tables        uint32 // Tier.tableNotices
	expires       clock.Instant
}

// A record is a Stamp, two lengths, a key and a value. These are their places.
const (
	stripeAt, shardAt, noticesAt, tablesAt, expiresAt = 0, 2, 4, 8, 12
	keyLenAt, valueLenAt, keyAt                       = 20, 22, 24
)

var order = binary.LittleEndian

type ring struct {
	mu    sync.Mutex
	sets  [][ways]slot
	bytes []byte
	head  uint64 // bytes ever written
	hits  uint64
}

type slot struct {
	hash uint64
	at   uint64 // the head when its record was written
}

func newRing(size int) ring {
	return ring{sets: make([][ways]slot, max(size/bytesPerSlot/ways, 1)), bytes: make([]byte, size)}
}

func (r *ring) set(hash uint64) *[ways]slot {
	return &r.sets[(hash>>32)*uint64(len(r.sets))>>32]
}

// Stamp must be called before the copy is read. It reports false if there is none.
func (l *Tier) Stamp(name []byte, shard int, terms *Terms) (Stamp, bool) {
	tables := l.tableNotices.Load()
	c := l.Get(name, terms)
	return Stamp{uint16(c.Ticket.stripe), uint16(shard), c.Ticket.notices, tables, c.Expires}, c.Usable
}

// Remember keeps value under key for as long as the stamped copy is good.
func (l *Tier) Remember(key, value []byte, s Stamp) {
	hash := xxhash.Sum64(key)
	r := &l.rings[hash%segmentCount]
	size, total := uint64(keyAt+len(key)+len(value)), uint64(len(r.bytes))
	if size > min(maxRecord, total) {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if left := total - r.head%total; left < size {
		r.head += left
	}
	set := r.set(hash)
	chosen := &set[0]
	for i := range set {
		if set[i].hash == hash {
			chosen = &set[i]
			break
		} else if set[i].at < chosen.at {
			chosen = &set[i]
		}
	}
	*chosen = slot{hash, r.head}

	record := r.bytes[r.head%total:]
	order.PutUint16(record[stripeAt:], s.stripe)
	order.PutUint16(record[shardAt:], s.shard)
	order.PutUint32(record[noticesAt:], s.notices)
	order.PutUint32(record[tablesAt:], s.tables)
	order.PutUint64(record[expiresAt:], uint64(s.expires))
	order.PutUint16(record[keyLenAt:], uint16(len(key)))
	order.PutUint16(record[valueLenAt:], uint16(len(value)))
	copy(record[keyAt:], key)
	copy(record[keyAt+len(key):], value)
	r.head += size
}

// A Recollection is the outcome of Recall.
type Recollection uint8

// The outcomes.
const (
	Unwanted Recollection = iota // there is no reply, and no reason to Remember one this time
	Wanted                       // there is none
	Recalled
)

// Recall appends what was remembered under key to dst, if it is still good at this
// instant and leased says that its shard's copies may be served.
func (l *Tier) Recall(dst, key []byte, at clock.Instant, leased func(shard int) bool) (_ []byte, outcome Recollection) {
	if l.budget == 0 {
		return dst, Unwanted
	}
	hash := xxhash.Sum64(key)
	r := &l.rings[hash%segmentCount]
	total := uint64(len(r.bytes))
	r.mu.Lock()
	for _, s := range r.set(hash) {
		if s.hash != hash || r.head-s.at > total || r.head == 0 {
			continue
		}
		record := r.bytes[s.at%total:]
		valueAt := keyAt + int(order.Uint16(record[keyLenAt:]))
		outcome = Wanted                                       // it has been before
		good := leased(int(order.Uint16(record[shardAt:]))) && // first: it covers the notices handled before, not after
			l.notices[order.Uint16(record[stripeAt:])].Load() == order.Uint32(record[noticesAt:]) &&
			l.tableNotices.Load() == order.Uint32(record[tablesAt:]) &&
			at < clock.Instant(order.Uint64(record[expiresAt:])) &&
			string(record[keyAt:valueAt]) == string(key)
		if good {
			outcome = Recalled
			dst = append(dst, record[valueAt:][:order.Uint16(record[valueLenAt:])]...)
			r.hits++
		}
		break
	}
	r.mu.Unlock()
	if outcome == Unwanted && l.clock.OneIn(admitEvery) {
		outcome = Wanted
	}
	return dst, outcome
}
