package cache

import (
	"slices"
	"sync"
	"time"
)

// A writer need not sit out the lease of a proxy that says it has dropped its
// copies. So a fence's notice asks the lease holders for a receipt, and the
// wait ends with the last of those or with the lease, whichever is first.

// maxReceipts bounds the holders that are asked. With more, their messages would
// cost more than the wait.
const maxReceipts = 16

// A receipts collects the answers to one notice.
type receipts struct {
	mu       sync.Mutex
	from     []string
	arrivals chan struct{}
}

func (r *receipts) add(proxy string) {
	r.mu.Lock()
	r.from = append(r.from, proxy)
	r.mu.Unlock()
	select {
	case r.arrivals <- struct{}{}:
	default:
	}
}

func (r *receipts) cover(holders []string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return !slices.ContainsFunc(holders, func(proxy string) bool { return !slices.Contains(r.from, proxy) })
}

// announce runs a script that publishes a notice with this receipt number and
// returns the other lease holders. It waits until none of them can serve what
// the notice names.
func (r *remote) announce(script func(number string) (holders []string, err error)) error {
	number, got := newToken(), &receipts{arrivals: make(chan struct{}, 1)}
	if r.crowded.Load() {
		number = ""
	}
	r.receipts.Store(number, got)
	defer r.receipts.Delete(number)
	holders, err := script(number)
	if err != nil {
		return err
	}
	if r.crowded.Store(len(holders) > maxReceipts); len(holders) == 0 {
		return nil
	}
	leasesOver := time.NewTimer(leaseWait)
	defer leasesOver.Stop()
	for !got.cover(holders) {
		select {
		case <-got.arrivals:
		case <-leasesOver.C:
			return nil
		}
	}
	return nil
}

// sendReceipt must follow the dropping of the copies.
func (r *remote) sendReceipt(s *session, writer, number string) {
	if now()-instant(s.until.Load()) < holderMemory {
		go func() { _ = r.publish(s, r.inbox(writer), receiptMark+number+r.id) }() // otherwise the writer waits for the lease
	}
}

const receiptMark = "+"

func (r *remote) handleReceipt(receipt string) {
	if len(receipt) == 2*tokenLen {
		if got, ok := r.receipts.Load(receipt[:tokenLen]); ok {
			got.(*receipts).add(receipt[tokenLen:])
		}
	}
}
