// Package broker is the change feed for events that Debezium or Canal publish
// to RabbitMQ or Kafka. All proxies follow it at once, and the broker divides
// the messages among them. A message is acknowledged after its last
// invalidation, so what a proxy leaves undone goes to another.
package broker

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
	"golang.org/x/time/rate"

	"github.com/throughline/throughline/backend/catalog"
	"github.com/throughline/throughline/backend/changes"
	"github.com/throughline/throughline/backend/clock"
	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/backend/repair"
	"github.com/throughline/throughline/schema"
)

const (
	// window bounds the messages, and the events, that await acknowledgement.
	window = 10_000
	// maxPoll bounds the messages of one round.
	maxPoll = 1000
	// maxMessage is the size past which a message is not parsed.
	maxMessage = 8 << 20
	// patience bounds a step that talks to the database or the broker.
	patience = 10 * time.Second
	// maxBackoff bounds what is added to the pause between two tries.
	maxBackoff = 5 * time.Second
)

// A source is a connection to a broker, for one goroutine.
type source interface {
	// poll waits for up to limit messages. It returns none when ctx ends.
	poll(ctx context.Context, limit int) ([]message, error)
	close()
}

type message struct {
	body   []byte
	origin string // for people to find it by
	gap    bool   // it stands for messages that are lost
	// ack may also acknowledge all that came before.
	ack func()
}

// errLost is wrapped by a source that fails in a way that may lose messages.
var errLost = errors.New("messages may be lost")

// A Feed is a changes.Feed that any number of proxies follow together.
type Feed struct {
	config      schema.Broker
	tls         *tls.Config // nil without TLS
	db          database.DB
	interpreter *interpreter
	xa          *prepared
	letters     *repair.Tables
	log         *slog.Logger
	largest     int // maxMessage, but for tests

	backoff     *backoff.ExponentialBackOff
	pause       time.Duration
	undelivered []changes.Event // of the delivery that failed
	lost        bool            // until everything has been invalidated for it
	full        rate.Sometimes

	mu       sync.Mutex
	progress Progress
}

// Progress tells how far one proxy has come.
type Progress struct {
	Messages, Unreadable uint64
	LastEvent            time.Time     // when a message last arrived, be it a heartbeat
	Lag                  time.Duration // from the time in the last message that had one to its invalidation
}

// New returns the feed. The broker need not be up.
func New(config schema.Broker, db database.DB, definitions *catalog.Catalog, mapped []*schema.Table, letters *repair.Tables, log *slog.Logger) (*Feed, error) {
	f := &Feed{
		config: config, db: db, interpreter: newInterpreter(db, definitions, mapped, log), letters: letters, log: log, largest: maxMessage,
		xa:      &prepared{db: db, log: log},
		backoff: backoff.NewExponentialBackOff(), full: rate.Sometimes{Interval: time.Minute},
	}
	f.backoff.InitialInterval = 100 * time.Millisecond
	f.backoff.MaxInterval = maxBackoff
	var err error
	if config.Secure {
		f.tls, err = loadTLS(config)
	}
	return f, err
}

func loadTLS(b schema.Broker) (*tls.Config, error) {
	config := &tls.Config{}
	if b.CA != "" {
		pem, err := os.ReadFile(b.CA)
		if err != nil {
			return nil, fmt.Errorf("ca: %w", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("ca: %s holds no PEM certificate", b.CA)
		}
	}
	if b.Cert != "" {
		pair, err := tls.LoadX509KeyPair(b.Cert, b.Key)
		if err != nil {
			return nil, fmt.Errorf("cert and key: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}

// Progress is safe to call at any time.
func (f *Feed) Progress() Progress {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.progress
}

// Follow implements changes.Feed. After a failure the messages that it holds
// return to the broker, as another proxy may be better off.
func (f *Feed) Follow(ctx context.Context, deliver func([]changes.Event) error) error {
	if !clock.System.Sleep(ctx, f.pause) {
		return ctx.Err()
	}
	err := f.follow(ctx, deliver)
	f.pause = f.backoff.NextBackOff()
	f.lost = f.lost || errors.Is(err, errLost)
	return fmt.Errorf("broker: %w", err)
}

func (f *Feed) follow(ctx context.Context, deliver func([]changes.Event) error) error {
	// No message is taken until the database and Redis answer, since a queue may
	// drop one that comes back too often.
	if err := f.interpreter.open(ctx); err != nil {
		return err
	}
	if f.undelivered != nil {
		if err := deliver(f.undelivered); err != nil {
			return err
		}
		f.undelivered = nil
	}
	dial := f.dialRabbit
	if f.config.Seeds != nil {
		dial = f.dialKafka
	}
	from, err := dial(ctx)
	if err != nil {
		return err
	}
	defer from.close()
	return (&session{Feed: f, from: from, deliver: deliver}).run(ctx)
}
