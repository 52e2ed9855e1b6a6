package cli

import (
	"log/slog"
	"net"

	"github.com/throughline/throughline/backend/database"
	"github.com/throughline/throughline/proxy"
	"github.com/throughline/throughline/schema"
)

type adminServer struct{}

func startAdmin(*schema.Config, *slog.Logger) (*adminServer, error) { return &adminServer{}, nil }

func (*adminServer) ready(*proxy.Server, database.DB) {}
func (*adminServer) draining()                        {}
func (*adminServer) close()                           {}
func (*adminServer) reloaded(error)                   {}
func (*adminServer) addr() *net.TCPAddr               { return nil }
