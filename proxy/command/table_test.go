package command

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func TestDocsListEveryCommand(t *testing.T) {
	pages, err := filepath.Glob("../../docs/*.md")
	if err != nil {
		t.Fatal(err)
	}
	var docs []byte
	for _, page := range pages {
		text, err := os.ReadFile(page)
		if err != nil {
			t.Fatal(err)
		}
		docs = append(docs, text...)
	}
	for _, cmd := range NewTable().withSubcommands() {
		if !strings.HasSuffix(cmd.Name, "|help") && !regexp.MustCompile("`"+cmd.title()+"[ `]").Match(docs) {
			t.Errorf("the docs lack %s", cmd.title())
		}
	}
}
