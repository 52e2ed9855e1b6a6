// Throughline is a Redis-protocol server that makes a SQL database and its
// cache one store.
package main

import (
	_ "embed"

	"github.com/throughline/throughline/internal/cli"
)

//go:embed mapping.yaml
var demoMapping []byte

func main() { cli.Main(demoMapping) }
