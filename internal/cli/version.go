package cli

import (
	"fmt"
	"runtime/debug"
)

// release is set by the linker, in archives and images.
var release string

type versionCmd struct{}

func (versionCmd) Run() error {
	_, err := fmt.Println("throughline", version())
	return err
}

// version is the release, or else the tag or commit that the Go tool stamped into the binary.
func version() string {
	if release != "" {
		return release
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
