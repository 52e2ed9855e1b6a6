package cache

import (
	"encoding/binary"
	"hash/maphash"
	"math/rand/v2"
	"sync"
)

// The memo keeps what callers make of hot local entries, such as a whole reply
// under the bytes of its request. A hit in the LRU follows three pointers and
// still has to be rendered; one here is a compare and a copy of adjacent bytes.
//
// Nothing is ever removed. A record is good while its Stamp is, and is
// overwritten when its segment's ring comes round.

const (
	// memoShare is the part of the local tier's bytes that the memo gets, up to maxMemo.
	memoShare = 16
	maxMemo   = 16 << 20
	maxRecord = 4 << 10
	// A ring has an index slot for this many of its bytes.
	bytesPerSlot = 256
	ways         = 4
	// admitEvery spares most reads of a large, even key space the cost of a record.
	admitEvery = 4
)

// A Stamp says for how long an entry's local copy is good.
type Stamp struct {
	stripe, place uint16
	notices       uint32
	tables        uint32 // local.tableNotices
	expires       instant
}

// headerLen is the size of a record's Stamp and two lengths.
const headerLen = 24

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

// Stamp must be called before the entry is peeked at. It reports false if there
// is no local copy, or no reason to Remember it this time.
func (s *Source) Stamp(name []byte, arrived Moment) (Stamp, bool) {
	if s.table == nil || rand.Uint32()%admitEvery != 0 {
		return Stamp{}, false
	}
	c := s.cache
	tables := c.local.tableNotices.Load()
	found := c.local.get(s, name, instant(arrived), false)
	return Stamp{uint16(found.ticket.stripe), uint16(c.place(name)), found.ticket.notices, tables, found.expires}, found.usable
}

// Remember keeps value under key for as long as the stamped entry is good.
func (c *Cache) Remember(key, value []byte, s Stamp) {
	hash := maphash.Bytes(c.local.seed, key)
	r, size := &c.local.rings[hash%segmentCount], uint64(headerLen+len(key)+len(value))
	total := uint64(len(r.bytes))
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

	le, record := binary.LittleEndian, r.bytes[r.head%total:][:0]
	record = le.AppendUint32(le.AppendUint32(le.AppendUint16(le.AppendUint16(record, s.stripe), s.place), s.notices), s.tables)
	record = le.AppendUint16(le.AppendUint16(le.AppendUint64(record, uint64(s.expires)), uint16(len(key))), uint16(len(value)))
	r.head += uint64(len(append(append(record, key...), value...)))
}

// Recall appends what was remembered under key to dst, if it may be served.
func (c *Cache) Recall(dst, key []byte, arrived Moment) (_ []byte, ok bool) {
	began, l := instant(arrived), c.local
	if l.budget == 0 {
		return dst, false
	}
	var place int
	var until instant
	hash := maphash.Bytes(l.seed, key)
	r := &l.rings[hash%segmentCount]
	total := uint64(len(r.bytes))
	r.mu.Lock()
	for _, s := range r.set(hash) {
		if s.hash != hash || r.head-s.at > total || r.head == 0 {
			continue
		}
		le, record := binary.LittleEndian, r.bytes[s.at%total:]
		keyEnd := headerLen + int(le.Uint16(record[20:]))
		place = int(le.Uint16(record[2:]))
		until = c.shared.leasedUntil(nil, place) // the lease first, as in peek
		if ok = began < until && l.notices[le.Uint16(record)].Load() == le.Uint32(record[4:]) && l.tableNotices.Load() == le.Uint32(record[8:]) &&
			began < instant(le.Uint64(record[12:])) && string(record[headerLen:keyEnd]) == string(key); ok {
			dst = append(dst, record[keyEnd:keyEnd+int(le.Uint16(record[22:]))]...)
			r.hits++
		}
		break
	}
	r.mu.Unlock()
	if ok && until-began < localLease/2 {
		c.shared.renewSoon(place)
	}
	return dst, ok
}
