package schema

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"path/filepath"
	"regexp"
	"strings"
	"time"
	"unicode"

	"go.yaml.in/yaml/v3"
)

// Broker is where change events come from, for teams that publish them already.
type Broker struct {
	URL             string // empty without a broker
	Format          Format // empty if each message tells
	InvalidateAgain time.Duration

	Secure        bool
	CA, Cert, Key string // paths of PEM files

	Queue string // of RabbitMQ; the rest is of Kafka

	Seeds  []string      // host:port
	User   *url.Userinfo // nil without SASL
	SASL   SASL
	Topics []string // a * stands for any text
	Group  string
}

// A Format is a shape of change events.
type Format string

// The formats, both JSON.
const (
	Debezium Format = "debezium"
	Canal    Format = "canal"
)

// SASL is a way to log in to Kafka.
type SASL string

// The SASL mechanisms.
const (
	SASLPlain    SASL = "plain"
	SASLScram256 SASL = "scram-sha-256"
	SASLScram512 SASL = "scram-sha-512"
)

// maxBrokerDelay keeps well within the half hour that RabbitMQ waits for an acknowledgement.
const maxBrokerDelay = 5 * time.Minute

var brokerSettings = []setting[Broker]{
	{name: "url", read: readBrokerURL, required: "amqp://user:password@host", secret: true},
	{name: "queue", read: scalar(verbatim, func(b *Broker, v string) { b.Queue = v })},
	{name: "topics", read: readTopics},
	{name: "group", read: scalar(verbatim, func(b *Broker, v string) { b.Group = v })},
	{name: "sasl", read: scalar(oneOf(SASLPlain, SASLScram256, SASLScram512), func(b *Broker, v SASL) { b.SASL = v })},
	{name: "format", read: scalar(oneOf(Debezium, Canal), func(b *Broker, v Format) { b.Format = v })},
	{name: "invalidate_again_after", read: scalar(parseBrokerDelay, func(b *Broker, v time.Duration) { b.InvalidateAgain = v })},
	{name: "ca", read: scalar(parsePEMPath, func(b *Broker, v string) { b.CA = v })},
	{name: "cert", read: scalar(parsePEMPath, func(b *Broker, v string) { b.Cert = v })},
	{name: "key", read: scalar(parsePEMPath, func(b *Broker, v string) { b.Key = v })},
}

func readBroker(r *report, n *yaml.Node, c *Config) error {
	b := &c.Broker
	b.InvalidateAgain = time.Second
	at := readSettings(r, n, brokerSettings, b, Overrides{})
	if b.URL == "" {
		return nil
	}
	need := func(name, example string) {
		if at[name] == 0 {
			r.add(n.Line, "broker: %s is missing; add it, as in %[1]s: %s", name, example)
		}
	}
	refuse := func(why string, names ...string) {
		for _, name := range names {
			if at[name] != 0 {
				r.add(at[name], "broker: %s %s", name, why)
			}
		}
	}
	if b.Seeds == nil {
		need("queue", "throughline")
		refuse("is for Kafka, and url is RabbitMQ's; remove it", "topics", "group", "sasl")
	} else {
		need("topics", `["shop.public.*"]`)
		need("group", "throughline")
		refuse("is for RabbitMQ, and url is Kafka's; use topics", "queue")
		if b.User == nil {
			refuse("needs a user and a password in url", "sasl")
		} else {
			need("sasl", string(SASLScram512))
		}
	}
	if !b.Secure {
		refuse("is for TLS; begin url with amqps:// or kafkas://", "ca", "cert", "key")
	} else if at["cert"] != 0 || at["key"] != 0 {
		need("cert", "client.crt")
		need("key", "client.key")
	}
	for _, path := range []*string{&b.CA, &b.Cert, &b.Key} {
		if *path != "" && !filepath.IsAbs(*path) {
			*path = filepath.Join(filepath.Dir(c.filename), *path)
		}
	}
	return nil
}

// hostList finds the hosts in a URL, as url.Parse takes only one.
var hostList = regexp.MustCompile(`^([^/]*//(?:[^/?#]*@)?)([^/?#]*)`)

func readBrokerURL(_ *report, n *yaml.Node, b *Broker) error {
	text, err := parseNode(n, verbatim)
	if err != nil {
		return err
	}
	single, err := parseURL(hostList.ReplaceAllString(text, "${1}host"),
		"amqp://user:password@host/vhost or kafka://host1:9092,host2:9092; with amqps or kafkas for TLS", "amqp", "amqps", "kafka", "kafkas")
	if err != nil {
		return err
	}
	u, _ := url.Parse(single) // as parseURL has
	hosts := strings.Split(hostList.FindStringSubmatch(text)[2], ",")
	for i, host := range hosts {
		h, err := url.Parse("//" + strings.TrimSpace(host))
		if err != nil || h.Hostname() == "" {
			return errors.New("has a host that is not valid; write each as host or host:port")
		}
		hosts[i] = h.Host
		if h.Port() == "" {
			hosts[i] = net.JoinHostPort(h.Hostname(), "9092")
		}
	}
	switch kafka := strings.HasPrefix(u.Scheme, "kafka"); {
	case kafka && (len(u.Path) > 1 || u.RawQuery != ""):
		return errors.New("ends after its hosts for Kafka; use the settings topics, group, sasl and ca")
	case kafka:
		b.Seeds = hosts
		b.User = u.User
	case len(hosts) > 1 || strings.ContainsFunc(text, unicode.IsSpace):
		return errors.New("takes one host and no spaces for RabbitMQ; for a cluster, name its load balancer")
	}
	b.URL = u.Scheme + text[len(u.Scheme):]
	b.Secure = strings.HasSuffix(u.Scheme, "s")
	return nil
}

var topicName = regexp.MustCompile(`^[\w.*-]{1,249}$`)

func readTopics(_ *report, n *yaml.Node, b *Broker) error {
	items := []*yaml.Node{n}
	if n.Kind == yaml.SequenceNode && len(n.Content) > 0 {
		items = n.Content
	}
	for _, item := range items {
		topic, err := parseNode(resolve(item), verbatim)
		if err != nil {
			return err
		}
		if !topicName.MatchString(topic) {
			return fmt.Errorf(`%q is not a topic's name; write a list such as [orders, "shop.public.*"]`, topic)
		}
		b.Topics = append(b.Topics, topic)
	}
	return nil
}

func parseBrokerDelay(text string) (time.Duration, error) {
	d, err := parseDelay(text)
	if d > maxBrokerDelay {
		return 0, fmt.Errorf("%s is too long for messages to stay unacknowledged; use 5m or less", text)
	}
	return d, err
}

func parsePEMPath(text string) (string, error) {
	if strings.Contains(text, "-----BEGIN") { // an error about the path would quote the key
		return "", errors.New("takes the path of a PEM file, not its content")
	}
	return text, nil
}
