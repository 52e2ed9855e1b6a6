// Package release tests what is shipped: the archives, the compose file and the health check.
package release

import (
	"crypto/sha256"
	"debug/buildinfo"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/throughline/throughline/integration/harness"
	"github.com/throughline/throughline/internal/testserver"
)

func TestMain(m *testing.M) { harness.Main(m) }

const root = "../.."

func read(t *testing.T, path ...string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(path...))
	harness.Check(t, err)
	return string(data)
}

func freeAddr(t *testing.T) string { return "127.0.0.1:" + strconv.Itoa(testserver.FreePort(t)) }

func release(dist, version string, targets ...string) *exec.Cmd {
	cmd := exec.Command(root+"/scripts/release", targets...)
	cmd.Env = append(harness.PlainBuild(), "DIST="+dist, "VERSION="+version)
	return cmd
}

func TestArchive(t *testing.T) {
	dist, home := filepath.Join(t.TempDir(), "with space"), t.TempDir()
	if out, err := release(dist, "v1.2.3", runtime.GOOS+"/"+runtime.GOARCH).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	name := "throughline_v1.2.3_" + runtime.GOOS + "_" + runtime.GOARCH
	archive := name + ".tar.gz"
	if got, want := read(t, dist, "SHA256SUMS"), fmt.Sprintf("%x  %s\n", sha256.Sum256([]byte(read(t, dist, archive))), archive); got != want {
		t.Errorf("SHA256SUMS is %q, want %q", got, want)
	}

	harness.Succeed(t, exec.Command("tar", "-xzf", filepath.Join(dist, archive), "-C", home))
	dir := filepath.Join(home, name)
	for _, file := range []string{
		"LICENSE", "README.md", "CHANGELOG.md", "docs/deploying.md", "mapping.yaml", "mapping.schema.json", "deploy/alerts.yaml", "deploy/throughline.service",
	} {
		if read(t, dir, file) != read(t, root, file) {
			t.Errorf("%s differs from the checkout's", file)
		}
	}

	binary := filepath.Join(dir, "throughline")
	info, err := buildinfo.ReadFile(binary)
	harness.Check(t, err)
	for _, setting := range []debug.BuildSetting{{Key: "CGO_ENABLED", Value: "0"}, {Key: "-trimpath", Value: "true"}} {
		if !slices.Contains(info.Settings, setting) {
			t.Errorf("the binary was not built with %v", setting)
		}
	}
	licenses := read(t, dir, "THIRD_PARTY_LICENSES")
	for _, module := range info.Deps {
		if !strings.Contains(licenses, "======== "+module.Path+"@"+module.Version+": ") {
			t.Errorf("THIRD_PARTY_LICENSES lacks %s", module.Path)
		}
	}

	shipped := func(args ...string) *exec.Cmd {
		cmd := exec.Command(binary, args...)
		cmd.Dir, cmd.Env = home, []string{"TMPDIR=" + home, "THROUGHLINE_ADMIN=127.0.0.1:0"}
		return cmd
	}
	if got := harness.Succeed(t, shipped("version")); got != "throughline v1.2.3\n" {
		t.Errorf("version printed %q", got)
	}
	client := harness.Start(t, shipped("demo", "--listen", "127.0.0.1:0")).Client()
	client.Expect("HSET user:1 name Grace", "0")
	client.Expect("GET user:1:name", "Grace")
}

func TestReleaseRefusesMistakes(t *testing.T) {
	dist := filepath.Join(t.TempDir(), "dist")
	for want, cmd := range map[string]*exec.Cmd{
		"unknown target 'macos/arm64'; choose among": release(dist, "v1", "linux/amd64", "macos/arm64"),
		"may hold only letters":                      release(dist, "release/1 final"),
	} {
		output, code := harness.Run(t, cmd)
		harness.Contains(t, output, want)
		if _, err := os.Stat(dist); code != 1 || err == nil {
			t.Errorf("%s: exit code %d, and the folder's error is %v", cmd, code, err)
		}
	}
}
