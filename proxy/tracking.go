package proxy

import (
	"slices"
	"strings"

	"github.com/throughline/throughline/proxy/resp"
)

// This file holds the commands of client tracking; tracker.go does the work.

const maxPrefixes = 1024

// A trackingMode is the options of CLIENT TRACKING.
type trackingMode struct {
	optIn, optOut, broadcast, noLoop bool
	prefixes                         []string
}

func (s *Server) connection(id int64) *conn {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.conns[id]
}

func (c *call) trackingOptions() (mode trackingMode, redirect int64, err error) {
	for i := 3; i < len(c.args); i++ {
		switch arg, more := c.args[i], i+1 < len(c.args); {
		case is(arg, "bcast"):
			mode.broadcast = true
		case is(arg, "optin"):
			mode.optIn = true
		case is(arg, "optout"):
			mode.optOut = true
		case is(arg, "noloop"):
			mode.noLoop = true
		case is(arg, "prefix") && more:
			i++
			mode.prefixes = append(mode.prefixes, string(c.args[i]))
		case is(arg, "redirect") && more:
			i++
			if redirect != 0 {
				return mode, 0, errorf("A client can only redirect to a single other client")
			}
			var ok bool
			if redirect, ok = resp.ParseInt(c.args[i]); !ok {
				return mode, 0, errNotInteger
			} else if c.conn.server.connection(redirect) == nil {
				return mode, 0, errorf("The client ID you want redirect to does not exist")
			}
		default:
			return mode, 0, errSyntax
		}
	}
	return mode, redirect, nil
}

// check tells whether a connection with the tracker t, or none, can take on the mode.
func (m trackingMode) check(t *tracker) error {
	var old trackingMode
	if t != nil {
		old = t.trackingMode
	}
	const first = "before disabling tracking for this client, and then re-enabling it with a different mode."
	switch {
	case !m.broadcast && len(m.prefixes) > 0:
		return errorf("PREFIX option requires BCAST mode to be enabled")
	case t != nil && old.broadcast != m.broadcast:
		return errorf("You can't switch BCAST mode on/off " + first)
	case m.broadcast && (m.optIn || m.optOut):
		return errorf("OPTIN and OPTOUT are not compatible with BCAST")
	case m.optIn && m.optOut:
		return errorf("You can't use both OPTIN and OPTOUT")
	case m.optIn && old.optOut || m.optOut && old.optIn:
		return errorf("You can't switch OPTIN/OPTOUT mode " + first)
	case len(old.prefixes)+len(m.prefixes) > maxPrefixes || slices.ContainsFunc(m.prefixes, func(p string) bool { return len(p) > maxTrackedKey }):
		return errorf("a client may track %d prefixes of %d bytes each", maxPrefixes, maxTrackedKey)
	}
	const rule = "Prefixes for a single client must not overlap."
	for i, p := range m.prefixes {
		overlaps := func(q string) bool { return strings.HasPrefix(p, q) || strings.HasPrefix(q, p) }
		if at := slices.IndexFunc(old.prefixes, overlaps); at >= 0 {
			return errorf("Prefix '%s' overlaps with an existing prefix '%s'. "+rule, p, old.prefixes[at])
		} else if at := slices.IndexFunc(m.prefixes[i+1:], overlaps); at >= 0 {
			return errorf("Prefix '%s' overlaps with another provided prefix '%s'. "+rule, p, m.prefixes[i+1+at])
		}
	}
	return nil
}

func clientTracking(c *call) error {
	mode, redirect, err := c.trackingOptions()
	switch {
	case err != nil:
		return err
	case is(c.args[2], "off"):
		c.conn.stopTracking()
		return c.done(nil)
	case !is(c.args[2], "on"):
		return errSyntax
	}
	if err := mode.check(c.conn.tracker); err != nil {
		return err
	}
	return c.done(c.conn.startTracking(mode, redirect))
}

// startTracking leaves Redis alone until an unmapped key is read, but in BCAST mode.
func (c *conn) startTracking(mode trackingMode, redirect int64) (err error) {
	isNew := c.tracker == nil
	if isNew {
		c.setTracker(newTracker(c))
		c.tracker.gate.set(true)
		c.holding = true
	}
	t := c.tracker
	for _, l := range t.links {
		if l.lost() { // its successor will get the mode
			continue
		}
		if err := l.enable(mode); err != nil {
			return relayError(err, false)
		}
	}
	if mode.broadcast && len(mode.prefixes) == 0 && !slices.Contains(t.prefixes, "") {
		mode.prefixes = []string{""}
	}
	mode.prefixes = append(t.prefixes, mode.prefixes...) //nolint:gocritic // t's are replaced next
	t.trackingMode = mode
	t.redirect.Store(redirect)
	if isNew && mode.broadcast && c.server.redis != nil {
		if err := t.connectAll(); err != nil {
			c.stopTracking()
			return relayError(err, false)
		}
	}
	return nil
}

func clientCaching(c *call) error {
	switch t, yes, no := c.conn.tracker, is(c.args[2], "yes"), is(c.args[2], "no"); {
	case t == nil:
		return errorf("CLIENT CACHING can be called only when the client is in tracking mode with OPTIN or OPTOUT mode enabled")
	case yes && !t.optIn:
		return errorf("CLIENT CACHING YES is only valid when tracking is enabled in OPTIN mode.")
	case no && !t.optOut:
		return errorf("CLIENT CACHING NO is only valid when tracking is enabled in OPTOUT mode.")
	case !yes && !no:
		return errSyntax
	}
	c.conn.tracker.caching = true
	return c.done(nil)
}

func clientGetRedir(c *call) error {
	if t := c.conn.tracker; t != nil {
		c.Int(t.redirect.Load())
	} else {
		c.Int(-1)
	}
	return nil
}

func clientTrackingInfo(c *call) error {
	flags, prefixes := []string{"off"}, []string(nil)
	if t := c.conn.tracker; t != nil {
		flags, prefixes = nil, slices.Sorted(slices.Values(t.prefixes))
		id := t.redirect.Load()
		names := strings.Fields("on bcast optin caching-yes optout caching-no noloop broken_redirect")
		for i, set := range []bool{
			true, t.broadcast, t.optIn, t.optIn && t.caching, t.optOut, t.optOut && t.caching, t.noLoop,
			id != 0 && c.conn.server.connection(id) == nil,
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
	err := clientGetRedir(c)
	c.Strings("prefixes")
	c.Array(len(prefixes))
	c.Strings(prefixes...)
	return err
}
