package shared

// An Inspector reads stored entries, and caches nothing.
type Inspector interface {
	Inspect(names []string) ([]Inspected, error)
}

// An Inspected is an entry as Redis has it.
type Inspected struct {
	Name      string
	Condition Condition
	Value     string // if Served
	// Print tells one fill from the next, even of the same value.
	Print uint64
}

// A Condition is what kind of thing is stored under a name.
type Condition uint8

// The conditions.
const (
	Idle    Condition = iota // nothing to compare: no value, a fence, a lease, a pinned row or an old generation
	Served                   // a value that this proxy would serve
	Foreign                  // a value in the layout of another mapping file
	Damaged                  // nothing that a proxy writes
)
