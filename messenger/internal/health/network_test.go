package health

import (
	"testing"
	"time"

	"github.com/asyncmsgr/msgr/stack"
)

func TestOnlyRetransmissionsThatWereNeededCountAsLoss(t *testing.T) {
	for name, c := range map[string]struct {
		resent, needless uint32
		losing           bool
	}{
		"a clean link":                  {0, 0, false},
		"a lossy link":                  {30, 2, true},
		"a host that acknowledges late": {30, 29, false},
		"news of earlier ones":          {1, 9, false},
	} {
		var h Monitor
		h.NoteTCP(&stack.TCPInfo{SentSegments: 100, RetransmittedSegments: 10}, time.Second)
		now := time.Second + shortestWindow
		h.NoteTCP(&stack.TCPInfo{SentSegments: 700, RetransmittedSegments: 10 + c.resent, NeedlessSegments: c.needless}, now)
		if got := h.Losing(now); got != c.losing {
			t.Errorf("%s: Losing is %t", name, got)
		}
	}
}
