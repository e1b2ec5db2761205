package setup

import (
	"errors"
	"fmt"
	"io"

	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/wire"
)

// dialCeph speaks Ceph's handshake. That cannot negotiate, so it offers only
// the first provider that works at this end.
func (h *handshake) dialCeph() (stack.Socket, error) {
	for _, p := range h.Providers {
		s, err := h.NewEnd(h.control, p, 0)
		if err != nil {
			h.passOver(h.ownMismatch(p, err))
			continue
		}
		if err := h.requestCeph(s); err != nil {
			s.Abandon()
			return nil, err
		}
		return s, nil
	}
	return nil, redial{h.passed}
}

func (h *handshake) requestCeph(s End) error {
	own := s.Hello()
	if _, err := h.control.Write(wire.CephRecord{Endpoint: own.Endpoint}.Bytes()); err != nil {
		return err
	}
	head, err := readWhile(h.control, wire.CephRecordSize, wire.StartsCephRecord)
	if err != nil || !wire.StartsCephRecord(head) {
		return redial{h.wrongListener(head, err)}
	}
	reply, err := wire.ParseCephRecord(head)
	if err != nil {
		return err
	}
	if reply.PeerQPN != own.Endpoint.QPN {
		return fmt.Errorf("malformed handshake: an answer for queue pair %d, not %d", reply.PeerQPN, own.Endpoint.QPN)
	}
	if err = s.Connect(wire.Hello{Endpoint: reply.Endpoint}, true); err == nil {
		err = s.Established(h.ctx)
	}
	if err != nil {
		return redial{h.ownMismatch(own.Provider, err)}
	}
	_, err = h.control.Write(wire.CephRecord{Endpoint: own.Endpoint, PeerQPN: reply.Endpoint.QPN}.Bytes())
	return err
}

// acceptCeph follows the dialer's first record.
func (h *handshake) acceptCeph(head []byte) (stack.Socket, error) {
	request, err := wire.ParseCephRecord(head)
	if err != nil {
		return nil, err
	}
	if request.PeerQPN != 0 {
		return nil, errors.New("malformed handshake: the ceph dialect's last record came first")
	}
	p := h.cephProvider(request.Endpoint)
	s, err := h.NewEnd(h.control, p, 0)
	if err != nil {
		return nil, h.turnAway(h.ownMismatch(p, err))
	}
	if err := h.replyCeph(s, request.Endpoint); err != nil {
		s.Abandon()
		return nil, err
	}
	return s, nil
}

// cephProvider returns the provider that can reach an endpoint.
func (h *handshake) cephProvider(e verbs.Endpoint) string {
	if e.LID == verbs.SharedMemoryLID {
		return shmProvider
	}
	if first := h.Providers[0]; first != shmProvider {
		return first
	}
	return ibverbsProvider
}

func (h *handshake) replyCeph(s End, remote verbs.Endpoint) error {
	own := s.Hello()
	if err := s.Connect(wire.Hello{Endpoint: remote}, false); err != nil {
		return h.turnAway(h.ownMismatch(own.Provider, err))
	}
	if _, err := h.control.Write(wire.CephRecord{Endpoint: own.Endpoint, PeerQPN: remote.QPN}.Bytes()); err != nil {
		return err
	}
	last := make([]byte, wire.CephRecordSize)
	if _, err := io.ReadFull(h.control, last); err != nil {
		return fmt.Errorf("await the ceph dialect's last record: %w", err)
	}
	ack, err := wire.ParseCephRecord(last)
	if err != nil {
		return err
	}
	if ack.PeerQPN != own.Endpoint.QPN {
		return fmt.Errorf("malformed handshake: an acknowledgement of queue pair %d, not %d", ack.PeerQPN, own.Endpoint.QPN)
	}
	return s.Established(h.ctx)
}
