package testserver

import (
	"bytes"
	"fmt"
	"os/exec"
	"strconv"
	"sync"
	"syscall"
)

// A Process is a child process that does not outlive the test binary. It is
// safe for concurrent use.
type Process struct {
	cmd    *exec.Cmd
	stop   syscall.Signal
	output syncBuffer
	exited chan struct{}
}

// StartProcess starts cmd and records its output. stop is the signal that ends
// it at once, along with any children. The caller must call Kill or Wait.
func StartProcess(cmd *exec.Cmd, stop syscall.Signal) (*Process, error) {
	p := &Process{cmd: cmd, stop: stop, exited: make(chan struct{})}
	cmd.Stdout, cmd.Stderr = &p.output, &p.output
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	cancel, err := onDeath(`kill -"$1" "$2"; kill -CONT "$2"`, strconv.Itoa(int(stop)), strconv.Itoa(cmd.Process.Pid))
	if err != nil {
		p.Signal(stop)
		_ = cmd.Wait()
		return nil, err
	}
	go func() {
		_ = cmd.Wait() // Wait reports the exit code
		cancel()
		close(p.exited)
	}()
	return p, nil
}

// onDeath runs a shell script if the test binary dies before cancel is called.
// The shell waits on a pipe, which the kernel closes however the binary ends.
func onDeath(script string, args ...string) (cancel func(), err error) {
	cmd := exec.Command("sh", append([]string{"-c", "read _; " + script, "sh"}, args...)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // out of reach of Ctrl-C
	if _, err := cmd.StdinPipe(); err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	return func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	}, nil
}

// Signal sends sig to the process, unless it has exited.
func (p *Process) Signal(sig syscall.Signal) { _ = p.cmd.Process.Signal(sig) }

// Pause freezes the process: its connections stay open and get no answer.
func (p *Process) Pause() { p.Signal(syscall.SIGSTOP) }

// Resume undoes Pause.
func (p *Process) Resume() { p.Signal(syscall.SIGCONT) }

// Kill ends the process as a crash would, and waits until it is gone.
func (p *Process) Kill() {
	p.Signal(p.stop)
	p.Resume()
	<-p.exited
}

// Exited tells whether the process is gone.
func (p *Process) Exited() bool { return isClosed(p.exited) }

// Wait returns the exit code: -1 if a signal ended the process, or if it ran on
// for so long that Wait had to kill it.
func (p *Process) Wait() int {
	if !poll(p.Exited) {
		p.Kill()
		return -1
	}
	return p.cmd.ProcessState.ExitCode()
}

// Output returns what the process has written to stdout and stderr so far.
func (p *Process) Output() string { return p.output.String() }

// Await waits until ready holds. If the process exits first or never gets
// there, it is killed and the error holds its output.
func (p *Process) Await(ready func() bool) error {
	if poll(func() bool { return p.Exited() || ready() }) && !p.Exited() {
		return nil
	}
	p.Kill()
	return fmt.Errorf("%s did not become ready:\n%s", p.cmd.Path, p.Output())
}

type syncBuffer struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (b *syncBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.Write(p)
}

func (b *syncBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.String()
}
