package proxy

// done replies OK unless err is set.
func (c *call) done(err error) error {
	if err == nil {
		c.OK()
	}
	return err
}

func cacheEvict(c *call) error { return c.done(c.conn.store.Evict(c.keys)) }

func cacheFlush(c *call) error {
	if len(c.args) > 3 {
		return arityError(c.command)
	}
	var table string
	if len(c.args) == 3 {
		table = string(c.args[2])
	}
	return c.done(c.conn.store.Flush(table))
}

func cacheSync(c *call) error { return c.done(c.conn.store.Sync()) }

func cachePreload(c *call) error {
	count, err := c.conn.store.Preload(c.conn.life, string(c.args[2]))
	if err != nil && c.conn.life.Err() != nil {
		return errInterrupted
	}
	c.Int(int64(count))
	return err
}

func cacheExplain(c *call) error {
	key := c.keys[0]
	if key.Err != nil {
		return key.Err
	}
	e := c.conn.store.Explain(key)
	c.Map(7)
	c.Strings("mapping", key.Mapping.Pattern, "table", key.Mapping.Table.ID(), "sql", e.SQL, "tier", e.Tier, "age_ms")
	c.Int(e.Age.Milliseconds())
	c.Strings("vouched_by", string(e.Voucher), "max_staleness_ms")
	c.Int(e.Bound.Milliseconds())
	return nil
}
