package discovery

import (
	"testing"

	"golang.org/x/sys/unix"
)

func TestMemlockInForce(t *testing.T) {
	const host, rootless = "0          0 4294967295", "0       1000          1"
	limited, free := Memlock{Applies: true, Limit: 8 << 20, Pinned: 12 << 10}, Memlock{Pinned: 12 << 10}
	for name, tt := range map[string]struct {
		limit        uint64
		caps, uidMap string
		want         Memlock
	}{
		"a user":                   {8 << 20, "0000000000000000", host, limited},
		"a user without a limit":   {unix.RLIM_INFINITY, "0000000000000000", host, free},
		"root":                     {8 << 20, "000001ffffffffff", host, free},
		"root, as Docker has it":   {8 << 20, "00000000a80425fb", host, limited},
		"root of a user namespace": {8 << 20, "000001ffffffffff", rootless, limited},
	} {
		status := "Name:\tserver\nVmPin:\t      12 kB\nCapEff:\t" + tt.caps + "\nCapBnd:\t000001ffffffffff"
		if got := memlock(tt.limit, status, tt.uidMap); got != tt.want {
			t.Errorf("%s: got %+v, want %+v", name, got, tt.want)
		}
	}
}
