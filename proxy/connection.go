package proxy

import "github.com/throughline/throughline/proxy/resp"

// databases is how many logical databases SELECT offers. Mappings apply in all.
const databases = 16

func (s *Server) databases() int {
	if s.redis != nil && s.redis.Clustered() {
		return 1
	}
	return databases
}

func ping(c *call) error {
	switch len(c.args) {
	case 1:
		c.Status("PONG")
	case 2:
		c.Bytes(c.args[1])
	default:
		return arityError(c.command)
	}
	return nil
}

func echo(c *call) error {
	c.Bytes(c.args[1])
	return nil
}

func quit(c *call) error {
	c.conn.ended = true
	c.OK()
	return nil
}

func reset(c *call) error {
	c.conn.forget()
	c.conn.update(func(cl *client) {
		*cl = client{libName: cl.libName, libVersion: cl.libVersion, db: c.conn.server.home()}
	})
	c.conn.logOut()
	c.Status("RESET")
	return nil
}

func selectDB(c *call) error {
	db, err := c.integer(1)
	if err != nil {
		return err
	}
	if db > 0 && c.conn.server.databases() == 1 {
		return errOneDatabase
	} else if db < 0 || db >= databases {
		return errDatabaseIndex
	}
	c.conn.update(func(cl *client) { cl.db = db })
	c.OK()
	return nil
}

func hello(c *call) error {
	next := c.conn.client
	if len(c.args) > 1 {
		version, ok := resp.ParseInt(c.args[1])
		if !ok {
			return errProtoVersion
		}
		if version != 2 && version != 3 {
			return errNoProto
		}
		next.resp3 = version == 3
	}
	for i := 2; i < len(c.args); {
		var err error
		switch rest := c.args[i:]; {
		case is(rest[0], "auth") && len(rest) >= 3:
			err = c.conn.authenticate(rest[1], rest[2])
			i += 3
		case is(rest[0], "setname") && len(rest) >= 2:
			next.name, err = label(rest[1], errClientName)
			i += 2
		default:
			err = errorf("Syntax error in HELLO option '%s'", cut(rest[0]))
		}
		if err != nil {
			return err
		}
	}
	if c.conn.user() == nil {
		return errHelloNoAuth
	}
	c.conn.update(func(cl *client) { *cl = next })
	c.Map(7)
	c.Strings("server", "redis", "version", redisVersion, "proto")
	c.Int(next.protocol())
	c.Strings("id")
	c.Int(c.conn.id)
	c.Strings("mode", "standalone", "role", "master", "modules")
	c.Array(0)
	return nil
}

func cluster(*call) error { return errNoCluster }
