package rows

import "github.com/throughline/throughline/backend/cache"

// An entrySet reads each entry once, so that a batch sees one state of a row.
type entrySet struct {
	list   []*cache.Entry
	byName map[string]*cache.Entry // only once the list is long
}

func (s *entrySet) add(e *cache.Entry) *cache.Entry {
	const short = 16
	if len(s.list) < short {
		for _, known := range s.list {
			if known.Name == e.Name {
				return known
			}
		}
	} else {
		if s.byName == nil {
			s.byName = make(map[string]*cache.Entry, 4*short)
		}
		for _, known := range s.list[len(s.byName):] {
			s.byName[known.Name] = known
		}
		if known := s.byName[e.Name]; known != nil {
			return known
		}
	}
	s.list = append(s.list, e)
	return e
}
