package policy

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/throughline/throughline/integration/harness"
)

var (
	units  = flag.Int64("sale.units", 3000, "units to sell")
	buyers = flag.Int("sale.buyers", 36, "concurrent buyers, at least 9")
	rounds = flag.Int("sale.rounds", 1, "times that each proxy, the database and Redis are killed")
)

// A sale sells one row's stock to the last unit.
type sale struct {
	sold    atomic.Int64   // acknowledged units
	allowed atomic.Int64   // buyers wait here for the faults to catch up
	owners  []atomic.Int64 // of each unit, by the stock that its sale left
}

// A buyer always orders the same way, and counts each order in a row of its own
// in the same MULTI. That row shows what became of orders that got no answer.
type buyer struct {
	id, size int64
	order    []any
	client   harness.Client

	acknowledged, unsure, refused int64
	counted                       int64 // its row, as of the last acknowledgement
	open                          int64 // unsure orders that counted does not include
}

func TestSale(t *testing.T) {
	onOwnServers(t, func(t *testing.T, s shop, database server) {
		s.db.Run("DELETE FROM items", fmt.Sprintf("INSERT INTO stock VALUES (1, %d)", *units))
		proxies := []*harness.Proxy{s.serve(), s.serve(), s.serve()}
		var faults []func()
		for range *rounds {
			faults = append(faults,
				func() { proxies[0].Restart() },
				func() { database.Kill(); database.Start() },
				func() { proxies[1].Restart() },
				func() { s.redis.Kill(); s.redis.Start() },
				func() { proxies[2].Restart() })
		}
		crowd := newCrowd(s, proxies)
		sale, began := &sale{owners: make([]atomic.Int64, *units)}, time.Now()
		sale.run(t, crowd, faults)
		took := time.Since(began)

		s.sync(proxies[0].Client())
		s.await("SELECT 1", "1")
		s.db.Expect("SELECT units FROM stock", "0")
		// The table's CHECK would have made a dead letter of any flush below zero.
		s.db.Expect("SELECT count(*) FROM throughline_dead_letters", "0")
		for _, p := range proxies {
			p.Client().Expect("GET stock:1", "0")
		}
		var stored, acknowledged, unsure, landed, refused int64
		for _, b := range crowd {
			orders, err := strconv.ParseInt(s.db.Value(fmt.Sprint("SELECT n FROM items WHERE id = ", b.id)), 10, 64)
			harness.Check(t, err)
			if orders < b.counted || orders > b.counted+b.open {
				t.Errorf("buyer %d has %d orders in the database, want %d and at most %d more", b.id, orders, b.counted, b.open)
			}
			stored += orders * b.size
			acknowledged += b.acknowledged
			unsure += b.unsure
			landed += orders - b.acknowledged
			refused += b.refused
		}
		if stored != *units {
			t.Errorf("the orders in the database add up to %d units, want %d", stored, *units)
		}
		t.Logf("%d units in %v through %d faults: %d orders acknowledged (%d units), %d unsure of which %d stored (%d units), %d refused for now",
			stored, took.Round(time.Millisecond), len(faults), acknowledged, sale.sold.Load(), unsure, landed, stored-sale.sold.Load(), refused)
	})
}

// newCrowd gives each proxy buyers of each kind.
func newCrowd(s shop, proxies []*harness.Proxy) (crowd []*buyer) {
	orders := [][]any{{"DECR", "stock:1"}, {"DECRBY", "stock:1", 2}, {"HINCRBY", "shelf:1", "units", -3}}
	for i := range *buyers {
		kind := i / len(proxies) % len(orders)
		b := &buyer{id: int64(1 + i), size: int64(1 + kind), order: orders[kind], client: proxies[i%len(proxies)].Client()}
		s.db.Run(fmt.Sprintf("INSERT INTO items (id) VALUES (%d)", b.id))
		crowd = append(crowd, b)
	}
	return crowd
}

// run spreads the faults evenly over the units, and returns when all are sold.
func (s *sale) run(t *testing.T, crowd []*buyer, faults []func()) {
	var shopping sync.WaitGroup
	ctx, cancel := context.WithCancel(t.Context())
	defer shopping.Wait()
	defer cancel()
	var left atomic.Int64
	for _, b := range crowd {
		shopping.Go(func() {
			defer left.Add(1)
			for ctx.Err() == nil && !t.Failed() {
				if s.sold.Load() >= s.allowed.Load() {
					time.Sleep(time.Millisecond)
				} else if soldOut := s.buy(ctx, t, b); soldOut {
					return
				}
			}
		})
	}
	reach := func(sold int64) {
		for last, since := int64(0), time.Now(); s.sold.Load() < sold && left.Load() < int64(len(crowd)); time.Sleep(time.Millisecond) {
			if now := s.sold.Load(); now > last {
				last, since = now, time.Now()
			} else if time.Since(since) > time.Minute {
				t.Fatalf("the sale is stuck at %d units", now)
			}
		}
	}
	step := *units / int64(len(faults)+1)
	for i, fault := range faults {
		s.allowed.Store(step*int64(i+1) + step*3/4)
		reach(step * int64(i+1))
		if left.Load() > 0 {
			t.Fatalf("buyers gave up before fault %d", i+1)
		}
		fault()
	}
	s.allowed.Store(*units + 1)
	reach(*units + 1)
}

// buy sends one order and judges its reply.
func (s *sale) buy(ctx context.Context, t *testing.T, b *buyer) (soldOut bool) {
	tx := b.client.TxPipeline()
	order, count := tx.Do(ctx, b.order...), tx.HIncrBy(ctx, fmt.Sprint("item:", b.id), "n", 1)
	_, err := tx.Exec(ctx)
	_, answered := errors.AsType[redis.Error](err)
	network, _ := errors.AsType[*net.OpError](err)
	switch {
	case err == nil:
		stock, err := order.Int64()
		if err != nil {
			t.Error(err)
		}
		s.acknowledge(t, b, stock, count.Val())
		return false
	case answered && strings.Contains(err.Error(), "TRYAGAIN"), network != nil && network.Op == "dial":
		b.refused++
	case !answered, strings.Contains(err.Error(), "UNKNOWN"):
		b.unsure++
		b.open++
	case strings.Contains(err.Error(), "below its min"):
		return true
	default:
		t.Errorf("%v: %v", b.order, err)
	}
	time.Sleep(10 * time.Millisecond)
	return false
}

func (s *sale) acknowledge(t *testing.T, b *buyer, stock, counted int64) {
	if stock < 0 || stock+b.size > *units {
		t.Errorf("%v left a stock of %d", b.order, stock)
		return
	}
	for unit := stock; unit < stock+b.size; unit++ {
		if other := s.owners[unit].Swap(b.id); other != 0 {
			t.Errorf("unit %d was sold to buyers %d and %d", unit, other, b.id)
		}
	}
	landed := counted - b.counted - 1
	if landed < 0 || landed > b.open {
		t.Errorf("buyer %d's orders went from %d to %d, with %d unsure", b.id, b.counted, counted, b.open)
	}
	b.counted, b.open = counted, b.open-landed
	b.acknowledged++
	s.sold.Add(b.size)
}
