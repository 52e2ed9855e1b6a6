package binlog

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"log/slog"
	"math/rand/v2"
	"net"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"
	"github.com/klauspost/compress/zstd"
)

// errGap means that the log cannot be read on from where the feed is.
var errGap = errors.New("the binary log was purged, reset or replaced, or cannot be decoded")

// readAhead bounds the events that wait for the follower.
const readAhead = 64

// A stream carries the log's events. All but rotations are still encoded, since
// the library would unpack a compressed transaction in memory as a whole.
type stream struct {
	events chan *replication.BinlogEvent
	err    error // why events was closed
	close  func()
}

func openStream(ctx context.Context, to account, flavor string, from mysql.Position) (*stream, error) {
	ctx, cancel := context.WithCancel(ctx)
	dialed := false
	syncer := replication.NewBinlogSyncer(replication.BinlogSyncerConfig{
		ServerID: rand.Uint32() | 1<<31, //nolint:gosec // only has to differ from the replicas'
		Flavor:   flavor, Host: to.address, User: to.user, Password: to.password, TLSConfig: to.tls,
		Logger:         slog.New(slog.DiscardHandler),
		RawModeEnabled: true, DisableRetrySync: true, EventCacheCount: readAhead,
		HeartbeatPeriod: tick, ReadTimeout: patience,
		// Close would dial again to KILL the stream by its number, which after
		// a restart of the server is somebody else's.
		Dialer: func(_ context.Context, network, address string) (net.Conn, error) {
			if dialed {
				return nil, net.ErrClosed
			}
			dialed = true
			return dial(ctx, network, address)
		},
	})
	s := &stream{events: make(chan *replication.BinlogEvent, readAhead), close: func() { cancel(); syncer.Close() }}
	source, err := syncer.StartSync(from)
	if err != nil {
		s.close()
		return nil, err
	}
	go func() {
		defer close(s.events)
		for s.err == nil {
			e, err := source.GetEvent(ctx)
			if err != nil {
				s.err = gapOr(err)
				return
			}
			select {
			case s.events <- e:
			case <-ctx.Done():
				s.err = ctx.Err()
			}
		}
	}()
	return s, nil
}

func gapOr(err error) error {
	if refused(err, mysql.ER_MASTER_FATAL_ERROR_READING_BINLOG) {
		return errors.Join(errGap, err)
	}
	return err
}

func refused(err error, code uint16) bool {
	e, ok := errors.AsType[*mysql.MyError](err)
	return ok && e.Code == code
}

// dial returns a connection that ends with ctx, which the library does not heed.
func dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: patience}).DialContext(ctx, network, address)
	if err == nil {
		context.AfterFunc(ctx, func() { _ = conn.Close() })
	}
	return conn, err
}

// A decoder decodes events, but for the rows in them, which are often not needed.
type decoder struct {
	parser   *replication.BinlogParser
	checksum int          // the bytes that end each event
	rows     func() error // fills in the latest rows event
	zstd     *zstd.Decoder
}

func newDecoder(flavor string) *decoder {
	d := &decoder{parser: replication.NewBinlogParser()}
	d.parser.SetFlavor(flavor)
	d.parser.SetTimestampStringLocation(time.UTC)
	d.parser.SetRowsEventDecodeFunc(func(e *replication.RowsEvent, data []byte) error {
		at, err := e.DecodeHeader(data)
		d.rows = func() error { return e.DecodeData(at, data) }
		return err
	})
	return d
}

// decode passes handle the event or, one by one, those compressed in it.
func (d *decoder) decode(raw []byte, handle func(*replication.BinlogEvent) error) error {
	if replication.EventType(raw[4]) == replication.TRANSACTION_PAYLOAD_EVENT {
		return d.unpack(raw[replication.EventHeaderSize:len(raw)-d.checksum], handle)
	}
	e, err := d.parser.Parse(raw)
	if err != nil {
		return errGap // the library's message would quote the row
	}
	if format, ok := e.Event.(*replication.FormatDescriptionEvent); ok {
		d.checksum = 0
		if format.ChecksumAlgorithm == replication.BINLOG_CHECKSUM_ALG_CRC32 {
			d.checksum = replication.BinlogChecksumLength
		}
	}
	return handle(e)
}

func (d *decoder) unpack(payload []byte, handle func(*replication.BinlogEvent) error) (err error) {
	// Fields of a type, a length and a value come first.
	compressed := true
	for ; payload[0] != replication.OTW_PAYLOAD_HEADER_END_MARK; payload = payload[2+payload[1]:] {
		if payload[0] == replication.OTW_PAYLOAD_COMPRESSION_TYPE_FIELD {
			compressed = payload[2] == replication.ZSTD
		}
	}
	var events io.Reader = bytes.NewReader(payload[1:])
	if compressed {
		if d.zstd == nil {
			if d.zstd, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1)); err != nil {
				return err
			}
		}
		if d.zstd.Reset(events) != nil {
			return errGap
		}
		events = d.zstd
	}
	for {
		var header [replication.EventHeaderSize]byte
		if _, err := io.ReadFull(events, header[:]); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return errGap
		}
		// These events have no checksum, but the parser expects room for one.
		size := max(int(binary.LittleEndian.Uint32(header[9:])), len(header))
		raw := make([]byte, size+d.checksum)
		copy(raw, header[:])
		binary.LittleEndian.PutUint32(raw[9:], uint32(len(raw))) //nolint:gosec // an event has at most 1 GB
		if _, err := io.ReadFull(events, raw[len(header):size]); err != nil {
			return errGap
		}
		if err := d.decode(raw, handle); err != nil {
			return err
		}
	}
}
