package cli

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"
)

// healthcheckLimit is within the timeout of the image's HEALTHCHECK.
const healthcheckLimit = 3 * time.Second

// healthcheckCmd asks the admin address, which needs no password or client certificate.
type healthcheckCmd struct {
	Admin string `env:"THROUGHLINE_ADMIN" default:"127.0.0.1:6381" placeholder:"ADDR" help:"The proxy's admin address (default ${default})."`
}

func (c *healthcheckCmd) Run(ctx context.Context) error {
	if _, _, err := net.SplitHostPort(c.Admin); err != nil {
		return fmt.Errorf("%w; give --admin the proxy's admin address, such as 127.0.0.1:6381", err)
	}
	ctx, cancel := context.WithTimeout(ctx, healthcheckLimit)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+c.Admin+"/readyz", nil)
	if err != nil {
		return err
	}
	// A bare Transport ignores HTTP_PROXY, and dials this machine for an empty or unspecified host.
	response, err := new(http.Transport).RoundTrip(request)
	if err != nil {
		return fmt.Errorf("no answer from %s: %w; the proxy must run with that admin address", c.Admin, err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		reason, _ := io.ReadAll(io.LimitReader(response.Body, 1<<10))
		return fmt.Errorf("the proxy is not ready: %s: %s", response.Status, strings.TrimSpace(string(reason)))
	}
	return nil
}
