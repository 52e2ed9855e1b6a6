package command

func smembers(c *Call) error {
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

func sismember(c *Call) error {
	m, err := c.members(sets)
	_, found := m.Find(c.Args[2])
	c.boolean(found)
	return err
}

func smismember(c *Call) error {
	m, err := c.members(sets)
	c.Array(len(c.Args) - 2)
	for _, member := range c.Args[2:] {
		_, found := m.Find(member)
		c.boolean(found)
	}
	return err
}
