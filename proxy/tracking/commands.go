package tracking

import (
	"slices"
	"strings"
	"sync/atomic"

	"github.com/throughline/throughline/proxy/command"
	"github.com/throughline/throughline/proxy/passthrough"
	"github.com/throughline/throughline/proxy/resp"
)

const maxPrefixes = 1024

// options are those of CLIENT TRACKING.
type options struct {
	optIn, optOut, broadcast, noLoop bool
	prefixes                         []string
}

// A Switch answers one connection's commands on tracking, and holds its Tracker.
type Switch struct {
	Client  Client
	tracker atomic.Pointer[Tracker]
}

// Tracker returns nil while tracking is off. Any goroutine may call it.
func (s *Switch) Tracker() *Tracker { return s.tracker.Load() }

// Stop turns tracking off, and drops the pushes that are still held.
func (s *Switch) Stop() {
	if t := s.tracker.Swap(nil); t != nil {
		t.disconnect()
		t.ForgetCopies()
	}
}

func (s *Switch) parseOptions(c *command.Call) (mode options, redirect int64, err error) {
	for i := 3; i < len(c.Args); i++ {
		switch arg, more := c.Args[i], i+1 < len(c.Args); {
		case resp.Is(arg, "bcast"):
			mode.broadcast = true
		case resp.Is(arg, "optin"):
			mode.optIn = true
		case resp.Is(arg, "optout"):
			mode.optOut = true
		case resp.Is(arg, "noloop"):
			mode.noLoop = true
		case resp.Is(arg, "prefix") && more:
			i++
			mode.prefixes = append(mode.prefixes, string(c.Args[i]))
		case resp.Is(arg, "redirect") && more:
			i++
			if redirect != 0 {
				return mode, 0, resp.Errorf("A client can only redirect to a single other client")
			}
			var ok bool
			if redirect, ok = resp.ParseInt(c.Args[i]); !ok {
				return mode, 0, resp.ErrNotInteger
			} else if s.Client.MailboxOf(redirect) == nil {
				return mode, 0, resp.Errorf("The client ID you want redirect to does not exist")
			}
		default:
			return mode, 0, resp.ErrSyntax
		}
	}
	return mode, redirect, nil
}

// check tells whether a connection with the tracker t, or none, can take on the mode.
func (m options) check(t *Tracker) error {
	var old options
	if t != nil {
		old = t.options
	}
	const first = "before disabling tracking for this client, and then re-enabling it with a different mode."
	switch {
	case !m.broadcast && len(m.prefixes) > 0:
		return resp.Errorf("PREFIX option requires BCAST mode to be enabled")
	case t != nil && old.broadcast != m.broadcast:
		return resp.Errorf("You can't switch BCAST mode on/off " + first)
	case m.broadcast && (m.optIn || m.optOut):
		return resp.Errorf("OPTIN and OPTOUT are not compatible with BCAST")
	case m.optIn && m.optOut:
		return resp.Errorf("You can't use both OPTIN and OPTOUT")
	case m.optIn && old.optOut || m.optOut && old.optIn:
		return resp.Errorf("You can't switch OPTIN/OPTOUT mode " + first)
	case len(old.prefixes)+len(m.prefixes) > maxPrefixes || slices.ContainsFunc(m.prefixes, func(p string) bool { return len(p) > maxTrackedKey }):
		return resp.Errorf("a client may track %d prefixes of %d bytes each", maxPrefixes, maxTrackedKey)
	}
	const rule = "Prefixes for a single client must not overlap."
	for i, p := range m.prefixes {
		overlaps := func(q string) bool { return strings.HasPrefix(p, q) || strings.HasPrefix(q, p) }
		if at := slices.IndexFunc(old.prefixes, overlaps); at >= 0 {
			return resp.Errorf("Prefix '%s' overlaps with an existing prefix '%s'. "+rule, p, old.prefixes[at])
		} else if at := slices.IndexFunc(m.prefixes[i+1:], overlaps); at >= 0 {
			return resp.Errorf("Prefix '%s' overlaps with another provided prefix '%s'. "+rule, p, m.prefixes[i+1+at])
		}
	}
	return nil
}

// Set answers CLIENT TRACKING. The Queue of a new Tracker is held.
func (s *Switch) Set(c *command.Call) error {
	mode, redirect, err := s.parseOptions(c)
	switch {
	case err != nil:
		return err
	case resp.Is(c.Args[2], "off"):
		s.Stop()
		return c.Done(nil)
	case !resp.Is(c.Args[2], "on"):
		return resp.ErrSyntax
	}
	if err := mode.check(s.Tracker()); err != nil {
		return err
	}
	return c.Done(s.start(mode, redirect))
}

// start leaves Redis alone until an unmapped key is read, but in BCAST mode.
func (s *Switch) start(mode options, redirect int64) error {
	t := s.Tracker()
	isNew := t == nil
	if isNew {
		t = newTracker(&s.Client)
		t.Queue.SetHeld(true)
		s.tracker.Store(t)
	}
	for _, l := range t.links {
		if l.lost() { // its successor will get the mode
			continue
		}
		if err := l.enable(mode); err != nil {
			return passthrough.ClientError(err, false)
		}
	}
	if mode.broadcast && len(mode.prefixes) == 0 && !slices.Contains(t.prefixes, "") {
		mode.prefixes = []string{""}
	}
	mode.prefixes = append(t.prefixes, mode.prefixes...) //nolint:gocritic // t's are replaced next
	t.options = mode
	t.redirect.Store(redirect)
	if isNew && mode.broadcast && s.Client.Redis != nil {
		if err := t.connectAll(); err != nil {
			s.Stop()
			return passthrough.ClientError(err, false)
		}
	}
	return nil
}

// Caching answers CLIENT CACHING.
func (s *Switch) Caching(c *command.Call) error {
	t := s.Tracker()
	switch yes, no := resp.Is(c.Args[2], "yes"), resp.Is(c.Args[2], "no"); {
	case t == nil:
		return resp.Errorf("CLIENT CACHING can be called only when the client is in tracking mode with OPTIN or OPTOUT mode enabled")
	case yes && !t.optIn:
		return resp.Errorf("CLIENT CACHING YES is only valid when tracking is enabled in OPTIN mode.")
	case no && !t.optOut:
		return resp.Errorf("CLIENT CACHING NO is only valid when tracking is enabled in OPTOUT mode.")
	case !yes && !no:
		return resp.ErrSyntax
	}
	t.caching = true
	return c.Done(nil)
}

// GetRedir answers CLIENT GETREDIR.
func (s *Switch) GetRedir(c *command.Call) error {
	if t := s.Tracker(); t != nil {
		c.Int(t.redirect.Load())
	} else {
		c.Int(-1)
	}
	return nil
}

// Info answers CLIENT TRACKINGINFO.
func (s *Switch) Info(c *command.Call) error {
	flags := []string{"off"}
	prefixes := []string(nil)
	if t := s.Tracker(); t != nil {
		flags = nil
		prefixes = slices.Sorted(slices.Values(t.prefixes))
		id := t.redirect.Load()
		names := strings.Fields("on bcast optin caching-yes optout caching-no noloop broken_redirect")
		for i, set := range []bool{
			true, t.broadcast, t.optIn, t.optIn && t.caching, t.optOut, t.optOut && t.caching, t.noLoop,
			id != 0 && s.Client.MailboxOf(id) == nil,
		} {
			if set {
				flags = append(flags, names[i])
			}
		}
	}
	c.Map(3)
	c.Strings("flags")
	c.Set(len(flags))
	c.Strings(flags...)
	c.Strings("redirect")
	err := s.GetRedir(c)
	c.Strings("prefixes")
	c.Array(len(prefixes))
	c.Strings(prefixes...)
	return err
}
