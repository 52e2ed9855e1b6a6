// Package install owns what Throughline keeps in a database: the parts that say
// which statements they need, and the running and printing of those statements.
// Nothing else runs DDL.
package install

import (
	"context"
	"errors"
)

// Prefix begins the name of everything that is installed.
const Prefix = "throughline_"

// ErrMissing is wrapped by a Check that `throughline install` would satisfy.
var ErrMissing = errors.New("run `throughline install` with this mapping file")

// A Part is something in the database that a feature needs. Its methods change
// nothing, and its statements have no closing semicolon.
type Part interface {
	// Install returns the statements that are still needed, in order.
	Install(ctx context.Context) ([]string, error)
	// Uninstall returns the statements that remove whatever is there.
	Uninstall(ctx context.Context) ([]string, error)
	// Check returns nil if the part can work, or else every problem, each with
	// the statement, setting or command that mends it.
	Check(ctx context.Context) error
}

// A keeper is a Part that may hold work, which is lost with it.
type keeper interface {
	// Empty returns nil if nothing would be lost, and otherwise says what would.
	Empty(ctx context.Context) error
}

// Parts is a Part and a keeper made of others, which are removed in reverse.
type Parts []Part

// Install implements Part.
func (ps Parts) Install(ctx context.Context) (all []string, err error) {
	for _, p := range ps {
		statements, err := p.Install(ctx)
		if err != nil {
			return nil, err
		}
		all = append(all, statements...)
	}
	return all, nil
}

// Uninstall implements Part.
func (ps Parts) Uninstall(ctx context.Context) (all []string, err error) {
	for _, p := range ps {
		statements, err := p.Uninstall(ctx)
		if err != nil {
			return nil, err
		}
		all = append(statements, all...)
	}
	return all, nil
}

// Check implements Part.
func (ps Parts) Check(ctx context.Context) (err error) {
	for _, p := range ps {
		err = errors.Join(err, p.Check(ctx))
	}
	return err
}

// Empty implements keeper.
func (ps Parts) Empty(ctx context.Context) (err error) {
	for _, p := range ps {
		if k, ok := p.(keeper); ok {
			err = errors.Join(err, k.Empty(ctx))
		}
	}
	return err
}
