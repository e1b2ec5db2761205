package wire

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"strings"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
)

// cephShape has an x for each hex digit: LID, QPN, PSN, the peer's QPN, GID.
const cephShape = "xxxx:xxxxxxxx:xxxxxxxx:xxxxxxxx:xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx\x00"

const (
	// CephRecordSize is the length of each record of Ceph's handshake.
	CephRecordSize = len(cephShape)

	// CephMTU is the path MTU that Ceph sets, whatever the port offers.
	CephMTU = 1024
)

// A CephRecord is one of the three records of Ceph's handshake.
type CephRecord struct {
	Endpoint verbs.Endpoint
	PeerQPN  uint32 // 0 in the first
}

// Bytes encodes r.
func (r CephRecord) Bytes() []byte {
	e := r.Endpoint
	return fmt.Appendf(nil, "%04x:%08x:%08x:%08x:%x\x00", e.LID, e.QPN, e.PSN, r.PeerQPN, e.GID)
}

// StartsCephRecord reports whether p is a CephRecord, or the start of one.
func StartsCephRecord(p []byte) bool {
	if len(p) > CephRecordSize {
		return false
	}
	for i, c := range p {
		if cephShape[i] == 'x' && strings.IndexByte("0123456789abcdef", c) < 0 || cephShape[i] != 'x' && c != cephShape[i] {
			return false
		}
	}
	return true
}

// ParseCephRecord decodes a whole record.
func ParseCephRecord(p []byte) (CephRecord, error) {
	if len(p) != CephRecordSize || !StartsCephRecord(p) {
		return CephRecord{}, fmt.Errorf("malformed handshake: %q is no record of the ceph dialect", p)
	}
	raw, err := hex.DecodeString(strings.ReplaceAll(string(p[:len(p)-1]), ":", ""))
	if err != nil {
		return CephRecord{}, err
	}
	be := binary.BigEndian
	e := verbs.Endpoint{
		LID: be.Uint16(raw), QPN: be.Uint32(raw[2:]), PSN: be.Uint32(raw[6:]), GID: [16]byte(raw[14:]),
		MTU: CephMTU, MaxReads: 1,
	}
	return CephRecord{Endpoint: e, PeerQPN: be.Uint32(raw[10:])}, checkEndpoint(e)
}
