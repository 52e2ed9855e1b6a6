package broker

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// heartbeat lets the server hand a frozen proxy's messages to another within a few of them.
const heartbeat = 5 * time.Second

type rabbit struct {
	conn       *amqp.Connection
	queue      string
	deliveries <-chan amqp.Delivery
	cancelled  chan string
	// The kinds of message seen, which tell whether the queue outlasts a restart.
	persistent, transient bool
}

func (f *Feed) dialRabbit(ctx context.Context) (_ source, err error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	secure := f.tls.Clone()
	if f.config.CA == "" && f.config.Cert == "" {
		secure = nil // the URL's parameters may name the files
	}
	var hangUp func() bool
	conn, err := amqp.DialConfig(f.config.URL, amqp.Config{
		Heartbeat: heartbeat, TLSClientConfig: secure, Properties: amqp.Table{"connection_name": "throughline"},
		Dial: func(network, addr string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, addr)
			if err == nil {
				hangUp = context.AfterFunc(ctx, func() { conn.Close() })
			}
			return conn, err
		},
	})
	if err != nil {
		return nil, fmt.Errorf("connecting to RabbitMQ: %w", err)
	}
	r := &rabbit{conn: conn, queue: f.config.Queue}
	channel, err := conn.Channel()
	if err == nil {
		r.cancelled = channel.NotifyCancel(make(chan string, 1))
		err = channel.Qos(window, 0, false)
	}
	if err == nil {
		r.deliveries, err = channel.Consume(r.queue, "", false, false, false, false, nil)
	}
	if refusal, ok := errors.AsType[*amqp.Error](err); ok && refusal.Code == amqp.NotFound {
		err = fmt.Errorf("%w; declare the queue and bind it to the events' exchange; %w", err, errLost)
	}
	hangUp()
	if err != nil {
		r.close()
		return nil, err
	}
	return r, nil
}

func (r *rabbit) poll(ctx context.Context, limit int) (messages []message, err error) {
	for size := 0; len(messages) < limit && size < maxMessage; {
		select {
		case <-ctx.Done():
			return messages, nil
		case d, open := <-r.deliveries:
			if !open {
				return nil, r.failure()
			}
			if len(messages) == 0 { // those right behind it share its round
				var cancel func()
				ctx, cancel = context.WithTimeout(ctx, time.Millisecond)
				defer cancel()
			}
			r.persistent = r.persistent || d.DeliveryMode == amqp.Persistent
			r.transient = r.transient || d.DeliveryMode != amqp.Persistent
			channel, tag := d.Acknowledger, d.DeliveryTag
			messages = append(messages, message{
				body: d.Body, origin: r.queue + ", routing key " + d.RoutingKey,
				ack: func() { _ = channel.Ack(tag, false) }, // or else it comes again
			})
			size += len(d.Body)
		}
	}
	return messages, nil
}

func (r *rabbit) failure() error {
	switch {
	case len(r.cancelled) > 0:
		return fmt.Errorf("the queue %q is gone; %w", r.queue, errLost)
	case r.transient || !r.persistent:
		return fmt.Errorf("RabbitMQ hung up; unless they are persistent, %w", errLost)
	}
	return errors.New("RabbitMQ hung up")
}

func (r *rabbit) close() { _ = r.conn.CloseDeadline(time.Now().Add(time.Second)) }
