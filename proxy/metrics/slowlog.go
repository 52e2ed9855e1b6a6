package metrics

import (
	"slices"
	"sync"
	"time"
)

// SlowlogSize is how many entries a Slowlog keeps.
const SlowlogSize = 128

// A Slowlog holds the latest slow commands.
type Slowlog struct {
	Threshold time.Duration // from when a command counts as slow

	mu      sync.Mutex
	entries []SlowCommand // the oldest first
	next    int64
}

// A SlowCommand is one entry of a Slowlog.
type SlowCommand struct {
	ID           int64
	At           time.Time
	Took         time.Duration
	Words        []string // its name and keys, never its values
	Addr, Client string
}

// Add gives the entry its ID and time, and keeps it.
func (l *Slowlog) Add(entry SlowCommand) {
	l.mu.Lock()
	defer l.mu.Unlock()
	entry.ID = l.next
	entry.At = time.Now()
	l.next++
	if len(l.entries) == SlowlogSize {
		l.entries = l.entries[1:]
	}
	l.entries = append(l.entries, entry)
}

// NewestFirst returns the entries.
func (l *Slowlog) NewestFirst() []SlowCommand {
	l.mu.Lock()
	defer l.mu.Unlock()
	entries := slices.Clone(l.entries)
	slices.Reverse(entries)
	return entries
}

// Reset forgets the entries.
func (l *Slowlog) Reset() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.entries = nil
}
