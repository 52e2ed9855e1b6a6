package draft

import (
	"errors"
	"fmt"
	"slices"

	"github.com/throughline/throughline/backend/survey"
	"github.com/throughline/throughline/schema"
)

// A Choice is the tables that the user asks for, with or without their schema's name.
type Choice struct {
	Tables []string // to map; none is all
	Write  []string // of those, the ones that take writes; or "all"
}

const all = "all"

func names(list []string, r survey.Relation) bool {
	return slices.Contains(list, r.Name) || slices.Contains(list, r.ID)
}

func (c Choice) maps(r survey.Relation) bool { return len(c.Tables) == 0 || names(c.Tables, r) }

func (c Choice) writes(r survey.Relation) bool {
	return slices.Contains(c.Write, all) || names(c.Write, r)
}

// check lists the names that cannot be meant.
func (c Choice) check(relations []survey.Relation) error {
	var known []string
	for _, r := range relations {
		known = append(known, r.Name)
	}
	var mistakes []error
	checkName := func(flag, name string) {
		at := slices.IndexFunc(relations, func(r survey.Relation) bool { return names([]string{name}, r) })
		if at < 0 {
			mistakes = append(mistakes, fmt.Errorf("%s: the database has no table %q; %s", flag, name, schema.Suggest(name, known)))
		} else if !c.maps(relations[at]) {
			mistakes = append(mistakes, fmt.Errorf("%s: table %q is not among --tables; add it there", flag, name))
		}
	}
	for _, name := range c.Tables {
		checkName("--tables", name)
	}
	for _, name := range c.Write {
		if name != all {
			checkName("--write", name)
		}
	}
	return errors.Join(mistakes...)
}
