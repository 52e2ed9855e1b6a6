package proxy

func smembers(c *call) error {
	m, err := c.members(sets)
	if err != nil {
		return err
	}
	c.Set(m.Len())
	return c.elements(m.Len(), func(i int) error {
		c.Strings(m.At(i))
		return nil
	})
}

func sismember(c *call) error {
	m, err := c.members(sets)
	_, found := m.Find(c.args[2])
	c.boolean(found)
	return err
}

func smismember(c *call) error {
	m, err := c.members(sets)
	c.Array(len(c.args) - 2)
	for _, member := range c.args[2:] {
		_, found := m.Find(member)
		c.boolean(found)
	}
	return err
}
