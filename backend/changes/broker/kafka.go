package broker

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
	"golang.org/x/time/rate"

	"github.com/throughline/throughline/backend/clock"
	"github.com/throughline/throughline/backend/repair"
	"github.com/throughline/throughline/schema"
)

const (
	commitEvery = 250 * time.Millisecond
	// sessionLimit is how soon the group gives away a silent proxy's partitions.
	sessionLimit = 10 * time.Second
	// discoverEvery is how soon a new topic or partition is noticed.
	discoverEvery = 10 * time.Second
)

type partition struct {
	topic  string
	number int32
}

func (p partition) String() string { return fmt.Sprintf("%s, partition %d", p.topic, p.number) }

type kafka struct {
	client   *kgo.Client
	ready    chan struct{} // closed once client is set
	log      *slog.Logger
	complain rate.Sometimes
	stop     func() // ends the workers
	hangUp   func() // ends the client's requests
	workers  sync.WaitGroup

	mu   sync.Mutex
	gaps []message
	done map[partition]*kgo.Record // the last that is acknowledged, until it is committed
}

func (f *Feed) dialKafka(ctx context.Context) (source, error) {
	k := &kafka{ready: make(chan struct{}), log: f.log, complain: rate.Sometimes{Interval: time.Minute}, done: map[partition]*kgo.Record{}}
	var life context.Context
	life, k.hangUp = context.WithCancel(context.Background())
	options := append(subscription(f.config.Topics), kgo.WithContext(life),
		kgo.SeedBrokers(f.config.Seeds...), kgo.ClientID("throughline"), kgo.MetadataMinAge(time.Second), kgo.MetadataMaxAge(discoverEvery),
		kgo.ConsumerGroup(f.config.Group), kgo.SessionTimeout(sessionLimit), kgo.HeartbeatInterval(time.Second),
		kgo.DisableAutoCommit(), kgo.ConsumeResetOffset(kgo.NoResetOffset()), kgo.AdjustFetchOffsetsFn(k.resume),
		kgo.RetryBackoffFn(func(tries int) time.Duration { return time.Duration(min(tries, 10)) * 100 * time.Millisecond }),
		kgo.FetchMaxBytes(maxMessage), kgo.FetchMaxWait(time.Second), kgo.MaxDecompressBatchBytes(repair.MaxPayload),
	)
	if f.tls != nil {
		options = append(options, kgo.DialTLSConfig(f.tls))
	}
	if f.config.User != nil {
		options = append(options, kgo.SASL(mechanism(f.config)))
	}
	var err error
	if k.client, err = kgo.NewClient(options...); err != nil {
		k.hangUp()
		return nil, err
	}
	close(k.ready)
	ctx, k.stop = context.WithCancel(ctx)
	if err := k.ping(ctx); err != nil {
		k.close()
		return nil, fmt.Errorf("connecting to Kafka: %w; check the hosts, TLS and the login", err)
	}
	k.workers.Go(func() { k.every(ctx, commitEvery, k.commit) })
	k.workers.Go(func() { k.every(ctx, patience, k.ping) }) // the client reconnects without a word
	return k, nil
}

func subscription(topics []string) []kgo.Opt {
	if !strings.Contains(strings.Join(topics, ""), "*") {
		return []kgo.Opt{kgo.ConsumeTopics(topics...)}
	}
	var patterns []string
	for _, topic := range topics {
		patterns = append(patterns, "^"+strings.ReplaceAll(regexp.QuoteMeta(topic), `\*`, ".*")+"$")
	}
	return []kgo.Opt{kgo.ConsumeTopics(patterns...), kgo.ConsumeRegex()}
}

func mechanism(b schema.Broker) sasl.Mechanism {
	password, _ := b.User.Password()
	switch auth := (scram.Auth{User: b.User.Username(), Pass: password}); b.SASL {
	case schema.SASLScram256:
		return auth.AsSha256Mechanism()
	case schema.SASLScram512:
		return auth.AsSha512Mechanism()
	default:
		return plain.Auth{User: auth.User, Pass: password}.AsMechanism()
	}
}

func (k *kafka) every(ctx context.Context, period time.Duration, work func(context.Context) error) {
	for clock.System.Sleep(ctx, period) {
		if err := work(ctx); err != nil && ctx.Err() == nil {
			k.warn(err)
		}
	}
}

func (k *kafka) warn(err error) {
	k.complain.Do(func() { k.log.Warn("trouble with Kafka; plain SQL writes may be seen late", "error", err) })
}

func (k *kafka) ping(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return k.client.Ping(ctx)
}

// resume starts a partition at its end if the group has no offset that the log
// still holds. The gap goes ahead of its records, so no offset is committed
// until everything has been invalidated.
func (k *kafka) resume(ctx context.Context, offsets map[string]map[int32]kgo.Offset) (map[string]map[int32]kgo.Offset, error) {
	<-k.ready
	const earliest, latest = -2, -1
	starts, err := k.list(ctx, offsets, earliest)
	if err != nil {
		return nil, err
	}
	ends, err := k.list(ctx, offsets, latest)
	if err != nil {
		return nil, err
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	for p, end := range ends {
		if at := offsets[p.topic][p.number].EpochOffset().Offset; at < starts[p] || at > end {
			offsets[p.topic][p.number] = kgo.NewOffset().At(end)
			k.gaps = append(k.gaps, k.gap(p, end))
		}
	}
	return offsets, nil
}

func (k *kafka) list(ctx context.Context, of map[string]map[int32]kgo.Offset, when int64) (map[partition]int64, error) {
	offsets := map[partition]int64{}
	request := kmsg.NewPtrListOffsetsRequest()
	for topic, partitions := range of {
		t := kmsg.ListOffsetsRequestTopic{Topic: topic}
		for number := range partitions {
			p := kmsg.NewListOffsetsRequestTopicPartition()
			p.Partition = number
			p.Timestamp = when
			t.Partitions = append(t.Partitions, p)
		}
		request.Topics = append(request.Topics, t)
	}
	if len(request.Topics) == 0 {
		return offsets, nil
	}
	response, err := request.RequestWith(ctx, k.client)
	if err != nil {
		return nil, err
	}
	for _, t := range response.Topics {
		for _, p := range t.Partitions {
			if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
				return nil, fmt.Errorf("%v: %w", partition{t.Topic, p.Partition}, err)
			}
			offsets[partition{t.Topic, p.Partition}] = p.Offset
		}
	}
	return offsets, nil
}

// gap stands for what a partition held before the offset next.
func (k *kafka) gap(p partition, next int64) message {
	return message{gap: true, origin: p.String(), ack: k.acker(p, next-1, -1)}
}

// acker's commit may come after the partition has moved to another proxy. That
// can only set the group back, as all before it is done.
func (k *kafka) acker(p partition, offset int64, epoch int32) func() {
	return func() {
		k.mu.Lock()
		defer k.mu.Unlock()
		k.done[p] = &kgo.Record{Topic: p.topic, Partition: p.number, Offset: offset, LeaderEpoch: epoch}
	}
}

func (k *kafka) poll(ctx context.Context, limit int) (messages []message, err error) {
	fetches := k.client.PollRecords(ctx, limit)
	k.mu.Lock()
	messages = k.gaps
	k.gaps = nil
	k.mu.Unlock()
	for r := range fetches.RecordsAll() {
		p := partition{r.Topic, r.Partition}
		messages = append(messages, message{body: r.Value, origin: fmt.Sprintf("%v, offset %d", p, r.Offset), ack: k.acker(p, r.Offset, r.LeaderEpoch)})
	}
	for _, failure := range fetches.Errors() {
		p, err := partition{failure.Topic, failure.Partition}, failure.Err
		_, truncated := errors.AsType[*kgo.ErrDataLoss](err)
		switch large, skip := errors.AsType[*kgo.ErrDecompressTooLarge](err); {
		case skip:
			messages = append(messages, k.gap(p, large.NextOffset))
			k.client.SetOffsets(map[string]map[int32]kgo.EpochOffset{p.topic: {p.number: {Epoch: large.Epoch, Offset: large.NextOffset}}})
		case truncated || errors.Is(err, kerr.OffsetOutOfRange) || errors.Is(err, kerr.UnknownTopicID):
			return nil, fmt.Errorf("%v: %w; %w", p, err, errLost)
		case errors.Is(err, ctx.Err()):
		case p.topic != "": // the other partitions go on
			k.warn(fmt.Errorf("topic %s: %w", p.topic, err))
		default:
			k.warn(err)
		}
	}
	return messages, nil
}

func (k *kafka) commit(ctx context.Context) error {
	k.mu.Lock()
	done := maps.Clone(k.done)
	k.mu.Unlock()
	if len(done) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	err := k.client.CommitRecords(ctx, slices.Collect(maps.Values(done))...)
	if errors.Is(err, kerr.RebalanceInProgress) || errors.Is(err, kerr.IllegalGeneration) {
		return nil // the next try is the next generation's
	}
	if err == nil {
		k.mu.Lock()
		defer k.mu.Unlock()
		maps.DeleteFunc(k.done, func(p partition, r *kgo.Record) bool { return done[p] == r })
	}
	return err
}

func (k *kafka) close() {
	k.stop()
	k.workers.Wait()
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	// If these fail, the messages come again.
	_ = k.commit(ctx)
	_ = k.client.LeaveGroupContext(ctx)
	k.hangUp()
	k.client.Close()
}
