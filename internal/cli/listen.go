package cli

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"os"

	"github.com/throughline/throughline/schema"
)

// openFlag is shared by the subcommands that listen.
type openFlag struct {
	AllowUnauthenticated bool `env:"THROUGHLINE_ALLOW_UNAUTHENTICATED" help:"Listen beyond loopback though there are no users."`
}

// override spells the flag as the file's setting. Left off, it overrides nothing.
func (f openFlag) override() string {
	if f.AllowUnauthenticated {
		return "true"
	}
	return ""
}

// listenAddress resolves the config's address, and refuses one that would open
// the database to the network unasked.
func listenAddress(config *schema.Config) (*net.TCPAddr, error) {
	addr, err := net.ResolveTCPAddr("tcp", config.Listen)
	if err != nil {
		return nil, fmt.Errorf("%w; choose another address with --listen", err)
	}
	if !addr.IP.IsLoopback() && len(config.Users) == 0 && !config.AllowUnauthenticated {
		return nil, fmt.Errorf("%s is beyond loopback and no password is set, so anyone who reaches it could use the database; "+
			"add users, or set allow_unauthenticated: true (--allow-unauthenticated, THROUGHLINE_ALLOW_UNAUTHENTICATED=true)", config.Listen)
	}
	return addr, nil
}

// loadTLS reads the files. It returns nil if TLS is off.
func loadTLS(files schema.TLS) (*tls.Config, error) {
	if files.Cert == "" {
		return nil, nil
	}
	pair, err := tls.LoadX509KeyPair(files.Cert, files.Key)
	if err != nil {
		return nil, fmt.Errorf("tls: cert %s and key %s: %w", files.Cert, files.Key, err)
	}
	config := &tls.Config{Certificates: []tls.Certificate{pair}, MinVersion: tls.VersionTLS12}
	if files.ClientCA == "" {
		return config, nil
	}
	authorities, err := os.ReadFile(files.ClientCA)
	if err != nil {
		return nil, fmt.Errorf("tls: client_ca: %w", err)
	}
	config.ClientAuth = tls.RequireAndVerifyClientCert
	config.ClientCAs = x509.NewCertPool()
	if !config.ClientCAs.AppendCertsFromPEM(authorities) {
		return nil, fmt.Errorf("tls: client_ca: %s holds no PEM certificate", files.ClientCA)
	}
	return config, nil
}
