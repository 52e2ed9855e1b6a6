// Package testserver starts real, throwaway servers on loopback for tests, and
// relays that put faults between them and their clients. Everything stops with
// the test that started it, or with the test binary should that die.
package testserver

import (
	"errors"
	"math/rand/v2"
	"net"
	"os/exec"
	"strconv"
	"syscall"
	"testing"
	"time"
)

// patience bounds every wait. It is long because test machines are busy.
const patience = 30 * time.Second

// Ports come from below the range that kernels give to outgoing connections, so
// that a server which is down finds its port free when it comes back.
const firstPort, portCount = 15000, 15000

// Long leaves a test that runs a server or another program out of -short.
func Long(t testing.TB) {
	t.Helper()
	if testing.Short() {
		t.Skip("it runs another program")
	}
}

// FreePort returns a loopback TCP port that no other caller gets, in this test
// binary or another, until the test ends.
func FreePort(t testing.TB) int {
	t.Helper()
	port, release, err := reservePort()
	check(t, err)
	t.Cleanup(release)
	return port
}

// reservePort holds the UDP port of the same number as a lock between processes.
func reservePort() (port int, release func(), err error) {
	for range 100 {
		port = firstPort + rand.IntN(portCount)
		var lock net.PacketConn
		if lock, err = net.ListenPacket("udp", loopback(port)); err != nil {
			continue
		}
		if err = probe(port); err == nil {
			return port, func() { lock.Close() }, nil
		}
		lock.Close()
	}
	return 0, nil, errors.Join(errors.New("found no free port"), err)
}

// probe binds the port without listening. A child that is forked meanwhile keeps
// the socket open until its exec, and a listening one would block the port's user.
func probe(port int) error {
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	if err != nil {
		return err
	}
	defer func() { _ = syscall.Close(fd) }()
	syscall.CloseOnExec(fd)
	return errors.Join(
		syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1),
		syscall.Bind(fd, &syscall.SockaddrInet4{Port: port, Addr: [4]byte{127, 0, 0, 1}}),
	)
}

func loopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }

// Eventually waits until cond holds, and fails the test if it never does.
func Eventually(t testing.TB, what string, cond func() bool) {
	t.Helper()
	if !poll(cond) {
		t.Fatalf("waited %v in vain for: %s", patience, what)
	}
}

func poll(cond func() bool) bool {
	for deadline := time.Now().Add(patience); !cond(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

// Program returns the path of a program that the test cannot do without.
func Program(t testing.TB, name string) string {
	t.Helper()
	Long(t)
	path, err := exec.LookPath(name)
	if err != nil {
		t.Fatalf("%v; scripts/test installs what the tests need", err)
	}
	return path
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
