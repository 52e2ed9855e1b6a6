package resp

import (
	"bytes"
	"slices"
	"testing"
	"testing/iotest"
)

// A frame is copied exactly or skipped whole, however its bytes arrive.
func FuzzFrames(f *testing.F) {
	for _, seed := range []string{
		"+OK\r\n:1\r\n", "$-1\r\n", "*2\r\n$1\r\na\r\n*-1\r\n", "%1\r\n+a\r\n~1\r\n,1.5\r\n",
		"|1\r\n+a\r\n_\r\n=5\r\ntxt:a\r\n", ">1\r\n!1\r\ne\r\n", "$-2\r\n", "*9223372036854775807\r\n",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, stream []byte) {
		_, frame, err := NewReplyReader(iotest.OneByteReader(bytes.NewReader(stream))).Next(nil, len(stream))
		if err != nil {
			return
		}
		if frame == nil || !bytes.HasPrefix(stream, frame) {
			t.Fatalf("read %q", frame)
		}
		if !bytes.HasSuffix(frame, slices.Concat(frame.Elements()...)) || !bytes.Contains(frame, frame.Text()) {
			t.Errorf("%q has the elements %q and the text %q", frame, frame.Elements(), frame.Text())
		}
		const pong = "+PONG\r\n"
		in := NewReplyReader(bytes.NewReader(slices.Concat(frame, Reply(pong))))
		kept, skipped, _ := in.Next(nil, len(frame)-1)
		if _, next, err := in.Next(nil, len(pong)); len(kept) > 0 || skipped != nil || string(next) != pong {
			t.Errorf("skipping %q left %q, then %q (%v)", frame, kept, next, err)
		}
	})
}
