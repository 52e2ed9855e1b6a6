package database

import (
	"context"
	"errors"
)

// Query aside, every failure but an UnknownError means that nothing was written.
var (
	// ErrUnavailable is wrapped when the database is away, overloaded or too slow.
	ErrUnavailable = errors.New("the database is unavailable")
	// ErrConflict is wrapped when a transaction lost to another one, in a
	// deadlock for one, and may succeed if it is run again.
	ErrConflict = errors.New("the write conflicted with another transaction")
	// ErrLocked is wrapped when a transaction gave up waiting for a lock.
	ErrLocked = errors.New("the row is locked by another transaction")
	// ErrNoTransactions is wrapped by Describe for a table that no proxy can map.
	ErrNoTransactions = errors.New("the table's engine has no transactions")
)

// A RejectedError is the database's refusal of a statement: a constraint, a
// value of the wrong type, a missing privilege.
type RejectedError struct {
	Message   string   // for the user; names the column or constraint
	Columns   []string // the columns at fault, where known
	Duplicate bool     // a unique index over Columns already has this key
}

func (e *RejectedError) Error() string { return e.Message }

// An UnknownError is a commit that may or may not have happened.
type UnknownError struct {
	Cause error
	// Over reports whether the transaction is certain to have ended, either way.
	Over func(ctx context.Context) bool
}

func (e *UnknownError) Error() string {
	return "the commit may or may not have happened: " + e.Cause.Error()
}

func (e *UnknownError) Unwrap() error { return e.Cause }
