package topology

import (
	"net"
	"slices"
	"strings"
)

// Slots is the number of slots that a cluster divides its keys among.
const Slots = 16384

// A Layout says who the masters were at one time. It never changes.
type Layout struct {
	Version int64    // the sentinels' config-epoch, a cluster's current epoch, or 0
	Masters []string // sorted; of a cluster, those that serve a slot

	owners *[Slots]uint16 // 1 + a place in Masters; nil if one master has every key
	rank   int64          // decides between equal versions
}

// Owner returns the address of the slot's master, or "" if it has none.
func (l *Layout) Owner(slot int) string {
	switch {
	case l.owners == nil:
		return l.Masters[0]
	case l.owners[slot] == 0:
		return ""
	}
	return l.Masters[l.owners[slot]-1]
}

// Slot returns the key's slot: that of its hash tag, if it has one.
func Slot[T string | []byte](key T) int {
	if open := index(key, '{'); open >= 0 {
		if n := index(key[open+1:], '}'); n > 0 {
			key = key[open+1 : open+1+n]
		}
	}
	var crc uint16
	for i := range len(key) {
		crc = crc<<8 ^ crcTable[byte(crc>>8)^key[i]]
	}
	return int(crc % Slots)
}

func index[T string | []byte](key T, c byte) int {
	for i := range len(key) {
		if key[i] == c {
			return i
		}
	}
	return -1
}

// crcTable is for CRC-16/XMODEM.
var crcTable = func() (table [256]uint16) {
	for i := range table {
		crc := uint16(i) << 8
		for range 8 {
			crc = crc<<1 ^ 0x1021*(crc>>15)
		}
		table[i] = crc
	}
	return table
}()

// Resolve makes an address that can be dialled of one that the cluster node at
// from gave, as in MOVED. Such a one may have no host, or IPv6 without brackets.
func Resolve(addr, from string) string {
	colon := strings.LastIndexByte(addr, ':')
	host := strings.Trim(addr[:max(colon, 0)], "[]")
	if host == "" || host == "?" {
		host, _, _ = net.SplitHostPort(from)
	}
	return net.JoinHostPort(host, addr[colon+1:])
}

// Equal reports whether two layouts have one version, and give every slot the same master.
func (l *Layout) Equal(other *Layout) bool {
	return l.Version == other.Version && slices.Equal(l.Masters, other.Masters) &&
		(l.owners == other.owners || l.owners != nil && other.owners != nil && *l.owners == *other.owners)
}
