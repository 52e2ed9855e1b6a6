package checkup

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"sync"
	"syscall"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/throughline/throughline/schema"
)

// Listen reports which of the file's addresses cannot be listened on. One that is
// taken is only a warning, as the file's own proxy may be running.
func (r *Report) Listen(config *schema.Config) {
	var held []net.Listener
	for _, at := range [][2]string{{"listen", config.Listen}, {"admin", config.Admin}} {
		setting, addr := at[0], at[1]
		if addr == "" {
			continue
		}
		switch listener, err := net.Listen("tcp", addr); {
		case err == nil:
			defer listener.Close()
			held = append(held, listener)
		case !errors.Is(err, syscall.EADDRINUSE):
			r.errorf(setting, "%v; choose another address", err)
		case len(held) > 0 && portOf(addr) == portOf(config.Listen):
			r.errorf(setting, "%s has the port of listen; choose another", addr)
		default:
			r.warnf(setting, "%s is in use; unless that is this file's proxy, choose another address", addr)
		}
	}
}

func portOf(addr string) string {
	_, port, _ := net.SplitHostPort(addr) // Parse has accepted it
	return port
}

// Broker reports the servers that take no connection. It does not log in.
func (r *Report) Broker(ctx context.Context, b schema.Broker) {
	addrs := b.Seeds
	if b.URL != "" && addrs == nil {
		uri, err := amqp.ParseURI(b.URL)
		if err != nil { // which may quote the password
			r.errorf("broker", "its url is not RabbitMQ's; write it as amqp://user:password@host/vhost")
			return
		}
		addrs = []string{net.JoinHostPort(uri.Host, strconv.Itoa(uri.Port))}
	}
	failures := make([]error, len(addrs))
	var dialing sync.WaitGroup
	for i, addr := range addrs {
		dialing.Go(func() {
			conn, err := (&net.Dialer{Timeout: AnswerLimit}).DialContext(ctx, "tcp", addr)
			if err == nil {
				conn.Close()
			} else {
				failures[i] = fmt.Errorf("it does not answer: %w; start it, or correct the URL", err)
			}
		})
	}
	dialing.Wait()
	if slices.Contains(failures, nil) { // one seed is enough
		r.Warn("broker", errors.Join(failures...))
	} else {
		r.Error("broker", errors.Join(failures...))
	}
}
