package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/throughline/throughline/backend/behind/format"
	"github.com/throughline/throughline/backend/epochrow"
	"github.com/throughline/throughline/backend/install"
	"github.com/throughline/throughline/backend/repair"
	"github.com/throughline/throughline/backend/topology"
	"github.com/throughline/throughline/schema"
)

// A need is something that a mapping file relies on, and what the subcommands do without it.
type need struct {
	try func(context.Context) error // says why it is not met

	// check reports that under subject, as an error or, if optional, as a warning.
	subject  string
	optional bool

	// serve refuses to start with the format refusal, or logs warning. With neither it
	// does not try: the store and the feeds then find out for themselves, and keep trying.
	refusal, warning string
}

// needs lists them in the order in which they are reported.
func (w *wiring) needs(bound *schema.Schema) []need {
	needs := w.feedNeeds()
	if bound.WritesBehind() {
		queue := install.Parts{format.Applied(w.db), repair.Part(w.db)}
		needs = append(needs, need{try: queue.Check, subject: "write: behind", refusal: "write: behind cannot work:\n%w"})
	}
	if w.config.Broker.URL != "" {
		needs = append(needs,
			need{try: repair.Part(w.db).Check, subject: "broker", refusal: "broker needs a place for dead letters: %w"},
			need{try: w.tryBroker, subject: "broker", refusal: "broker: %w"})
	}
	needs = append(needs, need{try: w.tryRepairs, refusal: "%w"})
	return append(needs, w.epochNeeds()...)
}

// meet fails if serve cannot do without a need, and logs those that it can.
func (w *wiring) meet(ctx context.Context, needs []need) error {
	ctx, cancel := context.WithTimeout(ctx, catalogLimit)
	defer cancel()
	for _, n := range needs {
		if n.refusal == "" && n.warning == "" {
			continue
		}
		switch err := n.try(ctx); {
		case err == nil:
		case n.refusal != "":
			return fmt.Errorf(n.refusal, err)
		default:
			w.log.Warn(n.warning, "error", err)
		}
	}
	return nil
}

func (w *wiring) feedNeeds() (needs []need) {
	if f := w.feed(w.config.Changes, w.config.Database); f != nil {
		needs = append(needs, need{try: f.Check, subject: "changes"})
		if limited, ok := f.(interface{ Warnings(context.Context) error }); ok {
			needs = append(needs, need{try: limited.Warnings, subject: "changes", optional: true})
		}
	}
	// The log feed's own check has the slot too, and a report drops the repeat.
	needs = append(needs, need{
		try: w.tryOldSlot, subject: "changes", optional: w.config.Changes != schema.ChangesLog, warning: "the database's disk may fill",
	})
	if w.config.Changes != schema.ChangesTriggers {
		needs = append(needs, need{try: w.tryNoTriggers, subject: "changes", optional: true})
	}
	return needs
}

// epochNeeds is empty on a single node.
func (w *wiring) epochNeeds() []need {
	deployment, err := topology.Parse(w.config.Redis)
	if err != nil {
		return nil
	}
	defer deployment.Close()
	record := epochrow.Table(w.db)
	installed := func(ctx context.Context) error {
		err := record.Check(ctx)
		switch {
		case !errors.Is(err, install.ErrMissing):
			return nil
		case deployment.Kind == topology.Single:
			return fmt.Errorf("it is not installed, so writes are refused while Redis is away; %w", install.ErrMissing)
		}
		return fmt.Errorf("on Sentinel and Cluster a deposed master goes on answering, so it is needed: %w", err)
	}
	readable := func(ctx context.Context) error {
		_, err := record.Describe(ctx)
		return err
	}
	return []need{
		{try: readable, subject: "epoch record"},
		{try: installed, subject: "epoch record", optional: deployment.Kind == topology.Single},
	}
}

// tryOldSlot fails only if the slot is found.
func (w *wiring) tryOldSlot(ctx context.Context) error {
	if err := w.oldSlot().Check(ctx); errors.Is(err, install.ErrMissing) {
		return err
	}
	return nil
}

func (w *wiring) tryNoTriggers(ctx context.Context) error {
	left, _ := w.feed(schema.ChangesTriggers, w.config.Database).Uninstall(ctx) // a failure here stops nothing
	if len(left) > 0 {
		return errors.New("the triggers feed is installed, and this file does not follow it; set changes: triggers, or run `throughline uninstall`")
	}
	return nil
}

func (w *wiring) tryBroker(context.Context) error {
	_, err := w.broker(nil)
	return err
}

// tryRepairs passes if the tables are not installed, and fails if they are of another format.
func (w *wiring) tryRepairs(ctx context.Context) error {
	_, err := openRepairs(ctx, w.db)
	return err
}
