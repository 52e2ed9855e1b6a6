package broker

import (
	"context"
	"crypto/tls"
	"net/url"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/throughline/throughline/backend/changes"
	"github.com/throughline/throughline/backend/clock"
	"github.com/throughline/throughline/internal/testserver"
	"github.com/throughline/throughline/schema"
)

const topic = "shop.public.users"

type cluster struct {
	*kfake.Cluster
	*rig
	config   schema.Broker
	producer *kgo.Client
}

func newCluster(t *testing.T, partitions int32, options ...kfake.Opt) *cluster {
	t.Parallel()
	c := &cluster{rig: onPostgres(t)}
	var err error
	c.Cluster, err = kfake.NewCluster(append(options, kfake.NumBrokers(2), kfake.SeedTopics(partitions, topic))...)
	c.ok(err)
	t.Cleanup(c.Close)
	c.config = schema.Broker{Seeds: c.ListenAddrs(), Topics: []string{topic}, Group: "g"}
	c.producer, err = kgo.NewClient(kgo.SeedBrokers(c.ListenAddrs()...), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	c.ok(err)
	t.Cleanup(c.producer.Close)
	return c
}

func (c *cluster) follow() (f *Feed, stop func()) {
	f = c.feed(c.config)
	return f, c.background(func(ctx context.Context) { changes.Follow(ctx, clock.System, f, c.deliver, f.log) })
}

func (c *cluster) produce(partition int32, id int) {
	c.ok(c.producer.ProduceSync(c.Context(), &kgo.Record{Topic: topic, Partition: partition, Value: []byte(c.insert(id, ""))}).FirstErr())
}

func (c *cluster) awaitCommit(partition int32, offset int64) {
	c.Helper()
	testserver.Eventually(c, "a commit", func() bool {
		g := c.GroupInfo("g")
		if g == nil {
			return false
		}
		commit, found := g.Commits[topic][partition]
		return found && commit.Offset == offset
	})
}

func TestKafkaOffsets(t *testing.T) {
	c := newCluster(t, 1)
	c.produce(0, 1)
	_, stop := c.follow()
	c.awaitCommit(0, 1)
	stop()
	if c.count("everything") != 1 || c.count(inserted(1)) != 0 {
		t.Errorf("a new group delivered %v", c.delivered)
	}

	c.produce(0, 2)
	_, stop = c.follow()
	c.awaitCommit(0, 2)
	stop()
	if c.count("everything") != 1 || c.count(inserted(2)) != 1 {
		t.Errorf("a group with offsets delivered %v", c.delivered)
	}

	c.produce(0, 3)
	c.produce(0, 4)
	c.ok(c.DeleteRecords(topic, 0, 3))
	c.follow()
	c.awaitCommit(0, 4)
	if got := c.count("everything"); got != 2 {
		t.Errorf("after retention passed the group, everything was invalidated %d times", got)
	}
}

func TestKafkaLossWhileFollowing(t *testing.T) {
	c := newCluster(t, 1)
	c.follow()
	c.awaitCommit(0, 0)
	c.produce(0, 1)
	c.awaitCommit(0, 1)
	c.ok(c.DeleteTopic(topic))
	c.ok(c.CreateTopic(topic, 1, nil))
	c.await("everything", 2)
	c.awaitCommit(0, 0)
}

func TestKafkaSharesPartitions(t *testing.T) {
	c := newCluster(t, 2)
	c.config.Topics = []string{"shop.*"}
	a, stop := c.follow()
	b, _ := c.follow()
	c.awaitCommit(0, 0)
	c.awaitCommit(1, 0)
	id := 0
	before := [2]uint64{a.Progress().Messages, b.Progress().Messages}
	both := func() {
		for partition := range int32(2) {
			id++
			c.produce(partition, id)
			c.await(inserted(id), 1)
		}
	}
	testserver.Eventually(t, "both take messages", func() bool {
		both()
		return a.Progress().Messages > before[0] && b.Progress().Messages > before[1]
	})
	stop()
	both()
}

func TestKafkaTLSAndSASL(t *testing.T) {
	for _, method := range []schema.SASL{schema.SASLPlain, schema.SASLScram256, schema.SASLScram512} {
		t.Run(string(method), func(t *testing.T) {
			cert := testserver.NewCertificate(t)
			c := newCluster(t, 1, kfake.EnableSASL(), kfake.Superuser(strings.ToUpper(string(method)), "app", "secret"),
				kfake.TLS(&tls.Config{Certificates: []tls.Certificate{cert.Pair}, ClientCAs: cert.Pool, ClientAuth: tls.RequireAndVerifyClientCert}))
			c.config.Secure = true
			c.config.CA = cert.CertFile
			c.config.Cert = cert.CertFile
			c.config.Key = cert.KeyFile
			c.config.SASL = method
			c.config.User = url.UserPassword("app", "mistaken")
			if err := c.feed(c.config).Follow(t.Context(), c.deliver); err == nil || strings.Contains(err.Error(), "mistaken") {
				t.Errorf("with a wrong password: %v", err)
			}
			c.config.User = url.UserPassword("app", "secret")
			c.follow()
			c.awaitCommit(0, 0)
		})
	}
}
