package testserver

import (
	"bufio"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"
)

type client struct {
	net.Conn
	replies *bufio.Reader
}

func dial(t *testing.T, addr string) client {
	t.Helper()
	conn, err := net.Dial("tcp", addr)
	check(t, err)
	t.Cleanup(func() { conn.Close() })
	return client{conn, bufio.NewReader(conn)}
}

func (c client) send(command string) client {
	_, _ = c.Write([]byte(command + "\r\n"))
	return c
}

// expect reads a line; "" stands for a closed or silent connection.
func (c client) expect(t *testing.T, want string, within time.Duration) {
	t.Helper()
	check(t, c.SetReadDeadline(time.Now().Add(within)))
	if line, err := c.replies.ReadString('\n'); strings.TrimSpace(line) != want {
		t.Fatalf("got %q, %v; want %q", line, err, want)
	}
}

func listening(addr string) bool {
	conn, err := net.Dial("tcp", addr)
	if err == nil {
		conn.Close()
	}
	return err == nil
}

func TestLinkFaults(t *testing.T) {
	const moment = 30 * time.Millisecond
	redis := StartRedis(t)
	link := NewLink(t, redis.Addr)
	direct, c := dial(t, redis.Addr), dial(t, link.Addr)

	held, release := link.Hold("INCR")
	c.send("INCR n")
	<-held
	direct.send("EXISTS n").expect(t, ":0", patience)
	release()
	c.expect(t, ":1", patience)

	held, release = link.HoldReplyTo("INCR")
	c.send("INCR n")
	<-held
	direct.send("INCRBY n 0").expect(t, ":2", patience)
	c.expect(t, "", moment)
	release()
	c.expect(t, ":2", patience)

	link.Hang()
	c.send("PING").expect(t, "", moment)
	link.Restore()
	c.expect(t, "+PONG", patience)

	link.Delay(moment)
	start := time.Now()
	c.send("PING").expect(t, "+PONG", patience)
	if took := time.Since(start); took < 2*moment {
		t.Errorf("a delayed round trip took %v", took)
	}

	link.DropReplyTo("INCR")
	c.send("INCR n").expect(t, "", patience)
	direct.send("INCRBY n 0").expect(t, ":3", patience)

	c = dial(t, link.Addr)
	link.Cut()
	c.send("PING").expect(t, "", patience)
	if listening(link.Addr) {
		t.Error("a cut link accepts connections")
	}
	link.Restore()
	dial(t, link.Addr).send("PING").expect(t, "+PONG", patience)
}

func TestServersRestart(t *testing.T) {
	redis, postgres := StartRedis(t), StartPostgres(t)
	postgres.NewDatabase(t, "CREATE TABLE kept (id int)")
	redis.Kill()
	postgres.Kill()
	if listening(redis.Addr) || listening(postgres.Addr) {
		t.Fatal("a killed server accepts connections")
	}
	redis.Start()
	postgres.Start()
	dial(t, redis.Addr).send("PING").expect(t, "+PONG", patience)
	check(t, postgres.exec("test1", "SELECT FROM kept"))
}

func TestServersDieWithTheTestBinary(t *testing.T) {
	if os.Getenv("TESTSERVER_VICTIM") != "" {
		redis := StartRedis(t)
		redis.Pause()
		fmt.Println(redis.Addr)
		time.Sleep(patience)
		return
	}
	cmd := exec.Command(os.Args[0], "-test.run="+t.Name())
	cmd.Env = append(os.Environ(), "TESTSERVER_VICTIM=1", "TMPDIR="+t.TempDir())
	victim, err := StartProcess(cmd, syscall.SIGKILL)
	check(t, err)
	check(t, victim.Await(func() bool { return strings.Contains(victim.Output(), "\n") }))
	addr := strings.TrimSpace(victim.Output())
	dial(t, addr)
	victim.Kill()
	Eventually(t, "Redis to die", func() bool { return !listening(addr) })
}
