package schema

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// A report gathers the mistakes in a file, so that one run shows them all.
type report struct {
	filename string
	mistakes []word
}

// secret finds the password of a URL that was put where it does not belong.
var secret = regexp.MustCompile(`(://[^:/@\s]*:).*(@)|((?i:password)=)[^\s&"]+`)

// add records a mistake as "cause; fix". Line 0 is outside the file.
func (r *report) add(line int, format string, args ...any) {
	text := secret.ReplaceAllString(fmt.Sprintf(format, args...), "${1}${3}xxxxx${2}")
	if line > 0 {
		text = fmt.Sprintf("%s:%d: %s", r.filename, line, text)
	}
	r.mistakes = append(r.mistakes, word{text, line})
}

// err lists the mistakes by line, or is nil.
func (r *report) err() error {
	slices.SortFunc(r.mistakes, func(a, b word) int {
		return cmp.Or(cmp.Compare(a.line, b.line), cmp.Compare(a.text, b.text))
	})
	var errs []error
	for _, m := range slices.Compact(r.mistakes) {
		errs = append(errs, errors.New(m.text))
	}
	return errors.Join(errs...)
}

// synonyms are Redis's words for settings, which are spelled more like other settings.
var synonyms = map[string]string{"zset": "sorted_set"}

// nearest returns the name that was probably meant, or "" if none is close.
func nearest(name string, names []string) string {
	const longest = 200 // bounds the work; no identifier is this long
	if len(name) > longest {
		return ""
	}
	if meant, ok := synonyms[strings.ToLower(name)]; ok && slices.Contains(names, meant) {
		return meant
	}
	best, least := "", max(2, len(name)/2)+1
	for _, candidate := range names {
		if d := levenshtein.ComputeDistance(strings.ToLower(name), strings.ToLower(candidate)); d < least {
			best, least = candidate, d
		}
	}
	return best
}

// suggest returns the fix for an unknown name.
func suggest(name string, names []string) string {
	if best := nearest(name, names); best != "" {
		return fmt.Sprintf("did you mean %q?", best)
	}
	if len(names) == 0 {
		return "there are none"
	}
	return "use one of " + list(names)
}

// Suggest is suggest for names that do not come from a file.
func Suggest(name string, names []string) string { return suggest(name, names) }

// list joins names, or the first of very many.
func list(names []string) string {
	const most = 40
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}
