package proxy

import (
	"errors"
	"sync"

	"github.com/throughline/throughline/backend"
	"github.com/throughline/throughline/schema"
)

// A Reading is one look at a Server. It gathers each part when that is first needed.
type Reading struct {
	Health   func() backend.Health
	Mappings func() []MappingStats
	Tables   func() []backend.TableStaleness
	Outdated bool // the last reload was refused

	server  *Server
	edition *edition
	stats   func() backend.Stats
}

// Reading returns a new one, for Figure.Read.
func (s *Server) Reading() *Reading { return s.readingOf(s.edition.Load()) }

func (s *Server) readingOf(e *edition) *Reading {
	return &Reading{
		Health:   sync.OnceValue(e.store.Health),
		Mappings: sync.OnceValue(e.mappingStats),
		Tables:   sync.OnceValue(e.store.Staleness),
		Outdated: e.outdated.Load(),
		server:   s, edition: e, stats: sync.OnceValue(e.store.Stats),
	}
}

// Explain is CACHE EXPLAIN for a caller without a connection.
func (s *Server) Explain(name []byte) (*schema.Mapping, backend.Explanation, error) {
	e := s.enterEdition()
	defer e.inside.RUnlock()
	switch key, _ := e.schema.Match(name, nil); {
	case key.Mapping == nil:
		return nil, backend.Explanation{}, errors.New("no mapping matches this key")
	case key.Err != nil:
		return nil, backend.Explanation{}, key.Err
	default:
		return key.Mapping, e.store.Explain(key), nil
	}
}
