package proxy

import (
	"cmp"
	"math"
)

func lrange(c *call) error {
	first, badFirst := c.integer(2)
	last, badLast := c.integer(3)
	m, err := c.members(lists)
	if err = cmp.Or(badFirst, badLast, err); err != nil {
		return err
	}
	from, to := stretch(first, last, m.Len())
	return c.memberArray(m, to-from, false, func(i int) int { return from + i })
}

func lindex(c *call) error {
	m, err := c.members(lists)
	if err != nil || m == "" {
		c.Null()
		return err
	}
	i, err := c.integer(2)
	if i < 0 {
		i += int64(m.Len())
	}
	if 0 <= i && i < int64(m.Len()) {
		c.Strings(m.At(int(i)))
	} else {
		c.Null()
	}
	return err
}

// lposOptions are those of LPOS. A count or maxLen of 0 sets no limit.
type lposOptions struct {
	rank, count, maxLen int64
	counted             bool
}

func (c *call) lposOptions() (lposOptions, error) {
	o := lposOptions{rank: 1, count: 1}
	for i := 3; i < len(c.args); i += 2 {
		if i+1 == len(c.args) {
			return o, errSyntax
		}
		switch n, err := c.integer(i + 1); {
		case is(c.args[i], "rank"):
			if o.rank = n; err != nil {
				return o, err
			} else if n == math.MinInt64 {
				return o, errCountRange
			} else if n == 0 {
				return o, errorf("RANK can't be zero: use 1 to start from the first match, 2 from the second ... or use negative to start from the end of the list")
			}
		case is(c.args[i], "count"):
			if o.count, o.counted = n, true; err != nil || n < 0 {
				return o, errorf("COUNT can't be negative")
			}
		case is(c.args[i], "maxlen"):
			if o.maxLen = n; err != nil || n < 0 {
				return o, errorf("MAXLEN can't be negative")
			}
		default:
			return o, errSyntax
		}
	}
	return o, nil
}

func lpos(c *call) error {
	o, badOption := c.lposOptions()
	m, err := c.members(lists)
	if err = cmp.Or(badOption, err); err != nil {
		return err
	}
	var places []int
	skip := max(o.rank, -o.rank) - 1
	for i := 0; i < m.Len() && (o.maxLen == 0 || int64(i) < o.maxLen) && (o.count == 0 || int64(len(places)) < o.count); i++ {
		at := i
		if o.rank < 0 {
			at = m.Len() - 1 - i
		}
		if m.At(at) == string(c.args[2]) {
			if skip--; skip < 0 {
				places = append(places, at)
			}
		}
	}
	switch {
	case o.counted:
		return c.array(len(places), func(i int) error {
			c.Int(int64(places[i]))
			return nil
		})
	case places == nil:
		c.Null()
	default:
		c.Int(int64(places[0]))
	}
	return nil
}
