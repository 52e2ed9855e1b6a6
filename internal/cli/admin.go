package cli

import (
	"errors"
	"fmt"
	"log/slog"
	"net"

	"github.com/throughline/throughline/proxy"
	"github.com/throughline/throughline/proxy/admin"
	"github.com/throughline/throughline/schema"
)

var errAdminAddress = errors.New("choose another address with --admin")

// An adminServer tells the admin address, if there is one, how serve is doing.
type adminServer struct {
	http    *admin.Server // nil if it is off
	address *net.TCPAddr
}

func startAdmin(config *schema.Config, log *slog.Logger) (*adminServer, error) {
	if config.Admin == "" {
		return &adminServer{}, nil
	}
	l, err := net.Listen("tcp", config.Admin)
	if err != nil {
		return nil, fmt.Errorf("%w; %w", err, errAdminAddress)
	}
	log.Info("admin listening", "addr", l.Addr().String())
	return &adminServer{http: admin.Start(l, config.AllowUnauthenticated, log), address: l.Addr().(*net.TCPAddr)}, nil
}

func (a *adminServer) addr() *net.TCPAddr { return a.address }

func (a *adminServer) ready(server *proxy.Server) {
	if a.http != nil {
		a.http.Ready(server)
	}
}

func (a *adminServer) draining() {
	if a.http != nil {
		a.http.Drain()
	}
}

func (a *adminServer) close() {
	if a.http != nil {
		a.http.Close()
	}
}
