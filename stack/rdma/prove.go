package rdma

import (
	"context"
	"errors"
	"fmt"
	"net/netip"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/proof"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
)

// expectProof posts the receives for the path test. It must run before the stream
// posts its own.
func (s *socket) expectProof() error {
	memory, err := s.memory.Alloc(proof.MemorySize)
	if err != nil {
		return fmt.Errorf("register memory to try the path: %w; to need less, lower ms_async_rdma_peer_credits", err)
	}
	s.proof = proof.New(s.device.dispatcher, s.qp, memory, s.mtu())
	return s.proof.Expect()
}

// SendProof implements [setup.End].
func (s *socket) SendProof(ctx context.Context) error { return s.deadPath(s.proof.Send(ctx)) }

// CheckProof implements [setup.End].
func (s *socket) CheckProof(ctx context.Context) error { return s.deadPath(s.proof.Check(ctx)) }

func (s *socket) endProof() {
	if s.proof == nil {
		return
	}
	if err := s.proof.Close(); err != nil {
		s.device.stack.warnLater("free", "rdma: cannot free registered memory", "error", err)
	}
	s.proof = nil
}

// deadPath wraps a non-nil err in verbs.ErrUnreachable, with the path and the likely causes.
func (s *socket) deadPath(err error) error {
	if err == nil {
		return nil
	}
	to := fmt.Sprint("GID ", netip.AddrFrom16(s.remote.GID).Unmap())
	causes := "a firewall or a switch drops UDP port 4791 or the traffic class (ms_async_rdma_dscp), or the ports are on two fabrics"
	switch s.route.Transport {
	case verbs.RoCEv1:
		causes = "a router lies between the ports, which RoCE v1 cannot cross, or they are on two VLANs"
	case verbs.InfiniBand:
		to = fmt.Sprint("LID ", s.remote.LID)
		causes = "the ports are on two fabrics, or a switch enforces another partition (ms_async_rdma_pkey) or service level (ms_async_rdma_sl)"
	case verbs.IWARP:
		to = addrOf(s.RemoteAddr()).String()
		causes = "a firewall drops TCP to the ports that rdma_cm picks, or the ports are on two fabrics"
	}
	if errors.Is(err, proof.ErrTooLarge) {
		causes = fmt.Sprintf("a switch or an interface on the way has too small an MTU for RDMA packets of %d bytes", s.mtu())
	}
	return fmt.Errorf("%w: TCP works, but not the RDMA path from %s/%d to %s over %v: %w; most likely %s; msgrctl doctor --test tries the card itself",
		verbs.ErrUnreachable, s.path.Device, s.path.Port, to, s.route.Transport, err, causes)
}
