//go:build linux && cgo

package ibverbs

import (
	"errors"
	"net/netip"
	"strings"
	"testing"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
)

func TestPeerThatCannotBeReachedIsRefused(t *testing.T) {
	endpoint := func(lid uint16, qpn uint32, gid string) verbs.Endpoint {
		return verbs.Endpoint{LID: lid, QPN: qpn, GID: netip.MustParseAddr(gid).As16()}
	}
	roce, infiniBand := endpoint(0, 17, "192.0.2.1"), endpoint(4, 17, "fe80::1")
	for name, tt := range map[string]struct {
		local, remote verbs.Endpoint
		want          string
	}{
		"RoCE":                 {roce, endpoint(0, 18, "192.0.2.2"), ""},
		"InfiniBand":           {infiniBand, endpoint(5, 18, "fe80::2"), ""},
		"shared memory":        {roce, endpoint(verbs.SharedMemoryLID, 18, "::1"), "shared memory"},
		"a 25-bit number":      {roce, endpoint(0, 1<<24, "192.0.2.2"), "out of range"},
		"two fabrics":          {infiniBand, roce, "the peer's is not"},
		"the other way":        {roce, infiniBand, "this one is not"},
		"Ceph on Intel's RoCE": {roce, endpoint(1, 18, "192.0.2.2"), ""},
		"an unused GID":        {roce, endpoint(0, 18, "::"), "GID is empty"},
		"Ceph's default GID":   {roce, endpoint(0, 18, "fe80::2"), "one GID is IPv4"},
	} {
		err := checkReachable(tt.local, tt.remote, tt.local.LID == 0)
		if tt.want == "" && err != nil || tt.want != "" && (!errors.Is(err, verbs.ErrUnreachable) || !strings.Contains(err.Error(), tt.want)) {
			t.Errorf("%s: got %v, want %q", name, err, tt.want)
		}
	}
}
