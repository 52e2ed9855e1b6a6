package backend

import "time"

// TakeOver puts s in the place of another Store of this process, on the same
// database and Redis, and closes that. swap must send all later calls to s, and
// return once none runs on old.
func (s *Store) TakeOver(old *Store, swap func()) {
	if s.cache.Solo() {
		// With Redis the two are as any two proxies. Here s would not hear of old's writes.
		fence, _ := s.cache.Raise(keysOf(s.byID), false) // only Redis can fail
		defer func() { _ = fence.Lift() }()
	} else {
		s.cache.Inherit(old.cache) // before the first read; what it comes to owe later follows below
	}
	swap()
	old.Close()
	for c := range old.unknown.Range {
		s.cache.Adopt(c.(*unknownCommit).fence)
		s.outwait(c.(*unknownCommit))
	}
	s.cache.Inherit(old.cache)
	for _, tick := range old.timetable.ticks() {
		s.evictAt(time.UnixMilli(tick), old.timetable.take(tick)...)
	}
	if old.writesBehind && !s.writesBehind {
		s.background.Go(func() { s.flusher.run(false) })
	}
}
