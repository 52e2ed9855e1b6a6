package command

import (
	"slices"

	"github.com/throughline/throughline/proxy/resp"
)

// This file holds the commands on parts of a string, which need a value key.

const (
	errOffset     resp.Error = "ERR offset is out of range"
	errLongString resp.Error = "ERR string exceeds maximum allowed size (proto-max-bulk-len)"
	errLCSType    resp.Error = "ERR The specified keys must contain string values"
	errLCSBoth    resp.Error = "ERR If you want both the length and indexes, please just use IDX."
	errLCSMemory  resp.Error = "ERR Insufficient memory, transient memory for LCS exceeds proto-max-bulk-len"
)

// text returns the i'th key's column, with NULL as the empty string.
func (c *Call) text(i int) (string, error) {
	column := c.Keys[i].Mapping.Value
	if column == nil {
		return "", errWrongType
	}
	row, err := c.row(i)
	return row.At(column.Pos).Text, err
}

func strlen(c *Call) error {
	text, err := c.text(0)
	c.Int(int64(len(text)))
	return err
}

func getrange(c *Call) error {
	first, err := c.Integer(2)
	if err != nil {
		return err
	}
	last, err := c.Integer(3)
	if err != nil {
		return err
	}
	text, err := c.text(0)
	size := int64(len(text))
	place := func(i int64) int64 {
		if i < 0 {
			return max(size+i, 0)
		}
		return i
	}
	if from, to := place(first), min(place(last), size-1); from > to || first < 0 && last < first {
		c.Strings("")
	} else {
		c.Strings(text[from : to+1])
	}
	return err
}

func appendString(c *Call) error {
	text, err := c.text(0)
	if err != nil {
		return err
	}
	return c.overwrite(text, int64(len(text)), c.Args[2])
}

func setrange(c *Call) error {
	offset, err := c.Integer(2)
	if err != nil {
		return err
	} else if offset < 0 {
		return errOffset
	}
	text, err := c.text(0)
	if err != nil || len(c.Args[3]) == 0 {
		c.Int(int64(len(text)))
		return err
	}
	return c.overwrite(text, offset, c.Args[3])
}

// overwrite stores text with part at offset, and replies with the new length.
func (c *Call) overwrite(text string, offset int64, part []byte) error {
	if offset > int64(c.Limits.Request-len(part)) {
		return errLongString
	}
	changed := make([]byte, max(len(text), int(offset)+len(part)))
	copy(changed, text)
	copy(changed[offset:], part)
	c.Int(int64(len(changed)))
	return c.setColumn(c.Keys[0].Mapping.Value, string(changed))
}

type lcsOptions struct {
	length, indexes, runLengths bool
	shortest                    int64
}

func (c *Call) lcsOptions() (o lcsOptions, err error) {
	for i := 3; i < len(c.Args) && err == nil; i++ {
		switch arg := c.Args[i]; {
		case resp.Is(arg, "len"):
			o.length = true
		case resp.Is(arg, "idx"):
			o.indexes = true
		case resp.Is(arg, "withmatchlen"):
			o.runLengths = true
		case resp.Is(arg, "minmatchlen") && i+1 < len(c.Args):
			i++
			o.shortest, err = c.Integer(i)
		default:
			err = resp.ErrSyntax
		}
	}
	if err == nil && o.length && o.indexes {
		err = errLCSBoth
	}
	return o, err
}

func lcs(c *Call) error {
	var texts [2]string
	for i, key := range c.Keys {
		if key.Mapping.Value == nil {
			return errLCSType
		}
		var err error
		if texts[i], err = c.text(i); err != nil {
			return err
		}
	}
	o, err := c.lcsOptions()
	if err != nil {
		return err
	}
	a, b := texts[0], texts[1]
	if 4*(len(a)+1)*(len(b)+1) > c.Limits.Request {
		return errLCSMemory
	}
	runs, length := commonRuns(a, b)
	switch {
	case o.length:
		c.Int(length)
	case o.indexes:
		c.Map(2)
		c.Strings("matches")
		c.runs(runs, o)
		c.Strings("len")
		c.Int(length)
	default:
		common := make([]byte, length)
		for _, r := range runs {
			length -= r.size
			copy(common[length:], a[r.starts[0]:][:r.size])
		}
		c.Bytes(common)
	}
	return nil
}

func (c *Call) runs(runs []commonRun, o lcsOptions) {
	runs = slices.DeleteFunc(runs, func(r commonRun) bool { return r.size < o.shortest })
	c.Array(len(runs))
	for _, r := range runs {
		if o.runLengths {
			c.Array(3)
		} else {
			c.Array(2)
		}
		for _, start := range r.starts {
			c.Array(2)
			c.Int(start)
			c.Int(start + r.size - 1)
		}
		if o.runLengths {
			c.Int(r.size)
		}
	}
}

// A commonRun is a stretch of bytes that two strings share.
type commonRun struct {
	starts [2]int64
	size   int64
}

// commonRuns returns a longest common subsequence, from its end. Of several it
// picks the one that Redis does.
func commonRuns(a, b string) (runs []commonRun, length int64) {
	width := len(b) + 1
	best := make([]int32, (len(a)+1)*width) // for a[:i] and b[:j], at i*width+j
	for i := range len(a) {
		above, row := best[i*width:], best[(i+1)*width:]
		for j := range len(b) {
			if a[i] == b[j] {
				row[j+1] = above[j] + 1
			} else {
				row[j+1] = max(above[j+1], row[j])
			}
		}
	}
	for i, j := len(a), len(b); i > 0 && j > 0; {
		var size int64
		for ; i > 0 && j > 0 && a[i-1] == b[j-1]; size++ {
			i, j = i-1, j-1
		}
		switch {
		case size > 0:
			runs = append(runs, commonRun{[2]int64{int64(i), int64(j)}, size})
		case best[(i-1)*width+j] > best[i*width+j-1]:
			i--
		default:
			j--
		}
	}
	return runs, int64(best[len(best)-1])
}
