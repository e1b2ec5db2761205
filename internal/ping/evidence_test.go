package ping

import (
	"strings"
	"testing"

	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/stack"
)

func TestWhyStuckSaysOnlyWhatTCPShows(t *testing.T) {
	onTCP := func(info stack.TCPInfo) messenger.ConnDump {
		info.SegmentSize = 8948
		return messenger.ConnDump{Socket: stack.Status{TCP: &info}}
	}
	for name, tt := range map[string]struct {
		after stack.TCPInfo
		size  int
		want  string
	}{
		"no full segment passed": {stack.TCPInfo{UnackedSegments: 10, Timeouts: 3}, 1 << 20, "smaller MTU"},
		"none left the host":     {stack.TCPInfo{UnsentBytes: 5000, PeerWindow: 60_000}, 1 << 20, "smaller MTU"},
		"full segments did pass": {stack.TCPInfo{UnackedSegments: 10, Timeouts: 3, BytesAcked: 90_000}, 1 << 20, "drops packets"},
		"a small one is lost":    {stack.TCPInfo{UnackedSegments: 1, Timeouts: 3}, smallSize, "drops packets"},
		"the window is closed":   {stack.TCPInfo{UnsentBytes: 5000, BytesAcked: 90_000}, 1 << 20, "does not read"},
		"it is still moving":     {stack.TCPInfo{UnackedSegments: 4, BytesAcked: 90_000}, 1 << 20, "slow"},
		"all was acknowledged":   {stack.TCPInfo{BytesAcked: 1 << 20}, 1 << 20, "frozen"},
	} {
		if got := whyStuck(onTCP(stack.TCPInfo{}), onTCP(tt.after), tt.size); !strings.Contains(got, tt.want) {
			t.Errorf("%s: got %q, want %q in it", name, got, tt.want)
		}
	}
}
