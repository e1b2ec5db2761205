//go:build linux && cgo

package ibverbs

// #include "calls.h"
import "C"

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
)

var errClosed = fmt.Errorf("ibverbs: queue pair: %w", net.ErrClosed)

// A queuePair's caller makes one call at a time, but for an Export beside the posts.
type queuePair struct {
	device    *device
	domain    *domain
	qp        *C.struct_abi_qp // nil after Close
	path      verbs.Path
	port      C.struct_abi_port_attr
	local     verbs.Endpoint
	room      *reservation // nil after Close
	maxInline int
	windows   []*C.struct_abi_mw // all that Close must free
	exports   int
	exportID  C.uint64_t
	gate      *C.struct_abi_mw

	sendMu sync.Mutex // held while posting to the send queue, so that no SEND comes between the gate and a bind

	// Scratch space for a chain. It grows to the longest one posted.
	requests []C.struct_request
	inline   []byte
}

func (d *device) NewQueuePair(c verbs.QueuePairConfig) (verbs.QueuePair, error) {
	q := &queuePair{device: d, domain: d.shared, path: c.Path, requests: verbs.Scratch[C.struct_request](0), inline: verbs.Scratch[byte](256)}
	if c.Domain != nil {
		q.domain = c.Domain.(*domain)
	}
	if err := q.create(c); err != nil {
		return nil, errors.Join(fmt.Errorf("ibverbs: new queue pair on %s: %w", d.name, err), q.Close())
	}
	return q, nil
}

func (q *queuePair) create(c verbs.QueuePairConfig) error {
	d := q.device
	if depth := max(c.SendDepth, c.RecvDepth); depth > d.limits.MaxDepth {
		return fmt.Errorf("a queue of %d requests exceeds the device's %d; lower ms_async_rdma_peer_credits", depth, d.limits.MaxDepth)
	}
	if err := q.readAddress(); err != nil {
		return err
	}
	var err error
	if q.room, err = d.reserve(c.SendDepth + c.RecvDepth); err != nil {
		return err
	}
	var granted int
	if q.qp, granted, err = q.domain.createPair(q.room.queue.cq, c.SendDepth+d.bindSlots(), c.RecvDepth, d.inline); err != nil {
		return err
	}
	q.maxInline, q.local.QPN = min(d.inline, granted, c.MaxSend), uint32(q.qp.qp_num)
	mask := C.int(C.ABI_QP_PORT | C.ABI_QP_ACCESS_FLAGS | C.ABI_QP_PKEY_INDEX)
	if q.path.Transports == verbs.IWARP {
		mask &^= C.ABI_QP_PKEY_INDEX
	}
	return q.modify("INIT", mask, C.struct_abi_qp_attr{
		qp_state: C.ABI_QPS_INIT, port_num: C.uint8_t(q.path.Port), pkey_index: C.uint16_t(q.path.PKeyIndex), qp_access_flags: q.remoteAccess(),
	})
}

// createPair also returns the inline bytes that the device says it has granted.
func (d *domain) createPair(cq *C.struct_abi_cq, sends, receives, inline int) (_ *C.struct_abi_qp, granted int, _ error) {
	attr := C.struct_abi_qp_init_attr{
		send_cq: cq, recv_cq: cq, qp_type: C.ABI_QPT_RC,
		max_send_wr: C.uint32_t(sends), max_send_sge: 1, max_inline_data: C.uint32_t(inline),
		max_recv_wr: C.uint32_t(receives), max_recv_sge: 1,
	}
	qp, err := C.create_qp(d.owner.lib, d.pd, &attr)
	if qp == nil {
		return nil, 0, withMemlock(cause(err))
	}
	return qp, int(attr.max_inline_data), nil
}

// remoteAccess is what the peer may do, to memory whose key allows it.
func (q *queuePair) remoteAccess() C.uint {
	return C.ABI_ACCESS_REMOTE_READ | C.uint(q.domain.access)&C.ABI_ACCESS_REMOTE_WRITE
}

func (q *queuePair) readAddress() (err error) {
	d := q.device
	if q.port, err = d.queryPort(q.path.Port); err != nil {
		return err
	}
	var gid [16]byte
	if err := errno(C.query_gid(d.lib, d.context, C.uint8_t(q.path.Port), C.int(q.path.GIDIndex), (*C.uint8_t)(&gid[0]))); err != nil {
		return fmt.Errorf("read GID %d: %w", q.path.GIDIndex, err)
	}
	q.local = verbs.Endpoint{
		// Random, so that a late packet for an earlier pair of this number is out of sequence.
		PSN:      rand.Uint32N(1 << 24),
		GID:      gid,
		MTU:      mtuBytes(q.port.active_mtu),
		MaxReads: d.limits.MaxReads,
		Reach:    q.path.Reach(),
	}
	if q.port.link_layer != C.ABI_LINK_LAYER_ETHERNET { // Intel's RoCE ports report a LID of 1
		q.local.LID, q.local.Reach.NeedsGRH = uint16(q.port.lid), q.port.flags&C.ABI_QPF_GRH_REQUIRED != 0
	}
	return nil
}

func (q *queuePair) modify(state string, mask C.int, attr C.struct_abi_qp_attr) error {
	if q.qp == nil {
		return errClosed
	}
	if err := errno(C.modify_qp(q.device.lib, q.qp, &attr, C.ABI_QP_STATE|mask)); err != nil {
		return fmt.Errorf("move to %s: %w", state, err)
	}
	return nil
}

func (q *queuePair) Endpoint() verbs.Endpoint { return q.local }
func (q *queuePair) MaxInline() int           { return q.maxInline }

func (q *queuePair) Connect(remote verbs.Endpoint, link verbs.Link) error {
	if err := q.connect(remote, link); err != nil {
		return fmt.Errorf("ibverbs: connect %s/%d (%s) to %s: %w", q.device.name, q.path.Port, describe(q.local), describe(remote), err)
	}
	return nil
}

func (q *queuePair) connect(remote verbs.Endpoint, link verbs.Link) error {
	ethernet := q.port.link_layer == C.ABI_LINK_LAYER_ETHERNET
	if err := checkReachable(q.local, remote, ethernet); err != nil {
		return err
	}
	mtu, ok := mtuCode(link.MTU)
	if !ok || link.MTU > q.local.MTU {
		return fmt.Errorf("the port, whose MTU is %d, cannot use an MTU of %d", q.local.MTU, link.MTU)
	}
	q.exportID = C.uint64_t(link.ExportID)
	reads := C.uint8_t(max(1, min(link.MaxReads, q.local.MaxReads)))
	receive := C.struct_abi_qp_attr{
		qp_state: C.ABI_QPS_RTR, path_mtu: mtu,
		dest_qp_num: C.uint32_t(remote.QPN), rq_psn: C.uint32_t(remote.PSN),
		max_dest_rd_atomic: reads, min_rnr_timer: C.uint8_t(link.MinRNRTimer),
		path_port: C.uint8_t(q.path.Port), dlid: C.uint16_t(remote.LID), sl: C.uint8_t(link.ServiceLevel),
		pkey_index: C.uint16_t(q.path.PKeyIndexFor(link.Route)),
	}
	if ethernet || link.Route.GlobalRoute || q.local.Reach.NeedsGRH {
		receive.is_global = 1
		receive.sgid_index = C.uint8_t(q.path.GIDIndexFor(link.Route))
		receive.hop_limit = C.uint8_t(link.HopLimit)
		receive.traffic_class = C.uint8_t(link.TrafficClass)
		for i, b := range remote.GID {
			receive.dgid[i] = C.uint8_t(b)
		}
	}
	mask := C.int(C.ABI_QP_AV | C.ABI_QP_PATH_MTU | C.ABI_QP_DEST_QPN | C.ABI_QP_RQ_PSN | C.ABI_QP_MAX_DEST_RD_ATOMIC | C.ABI_QP_MIN_RNR_TIMER)
	if int(receive.pkey_index) != q.path.PKeyIndex {
		mask |= C.ABI_QP_PKEY_INDEX
	}
	// On RoCE the kernel resolves the peer's MAC address here, which may take a second.
	err := q.modify("RTR", mask, receive)
	if ethernet && receive.sl != 0 && errors.Is(err, unix.EINVAL) {
		// Here the level is a priority, and hns refuses one for which it has no queue.
		receive.sl = 0
		err = q.modify("RTR", mask, receive)
	}
	if errors.Is(err, unix.ETIMEDOUT) || errors.Is(err, unix.ENETUNREACH) || errors.Is(err, unix.EHOSTUNREACH) {
		return fmt.Errorf("%w: %w; check that the two addresses can ping each other", verbs.ErrUnreachable, err)
	}
	if err != nil {
		return err
	}
	return q.modify("RTS", C.ABI_QP_TIMEOUT|C.ABI_QP_RETRY_CNT|C.ABI_QP_RNR_RETRY|C.ABI_QP_SQ_PSN|C.ABI_QP_MAX_QP_RD_ATOMIC,
		C.struct_abi_qp_attr{
			qp_state: C.ABI_QPS_RTS, sq_psn: C.uint32_t(q.local.PSN), max_rd_atomic: reads,
			timeout: C.uint8_t(link.AckTimeout), retry_cnt: C.uint8_t(link.RetryCount), rnr_retry: C.uint8_t(link.RNRRetryCount),
		})
}

// checkReachable refuses what a device would accept and then retry in silence.
func checkReachable(local, remote verbs.Endpoint, ethernet bool) error {
	here, there := netip.AddrFrom16(local.GID), netip.AddrFrom16(remote.GID)
	var why string
	switch {
	case remote.LID == verbs.SharedMemoryLID:
		why = "the peer uses shared memory; set ms_async_rdma_provider alike at both ends"
	case remote.QPN == 0 || remote.QPN >= 1<<24 || remote.PSN >= 1<<24:
		why = "the peer's queue pair number or sequence number is out of range"
	case !ethernet && remote.LID == 0:
		why = "this port is on InfiniBand and the peer's is not; set ms_async_rdma_device_name"
	case ethernet && remote.LID != 0 && there.IsLinkLocalUnicast() && !here.IsLinkLocalUnicast():
		why = "the peer's port is on InfiniBand and this one is not; set ms_async_rdma_device_name"
	case ethernet && there.IsUnspecified():
		why = "the peer's GID is empty; check its ms_async_rdma_gid_idx"
	case ethernet && here.Is4In6() != there.Is4In6():
		why = "one GID is IPv4 and the other is not; check ms_async_rdma_gid_idx at both ends"
	default:
		return nil
	}
	return fmt.Errorf("%w: %s", verbs.ErrUnreachable, why)
}

func describe(e verbs.Endpoint) string {
	if e.LID != 0 {
		return fmt.Sprintf("LID %d", e.LID)
	}
	return "GID " + netip.AddrFrom16(e.GID).Unmap().String()
}

func (q *queuePair) Fail() {
	// Any state may move to the error state, so this fails only if the pair or the device is gone.
	_ = q.modify("ERR", 0, C.struct_abi_qp_attr{qp_state: C.ABI_QPS_ERR})
}

func (q *queuePair) Close() error {
	var errs []error
	if q.qp != nil {
		// Stop the queues first: a bind may still be waiting in one. Then free the
		// windows, which may hold the pair, or be inherited by the next of its number.
		q.Fail()
		for _, window := range q.windows {
			errs = append(errs, released("a memory window", C.dealloc_window(q.device.context, window)))
		}
		errs = append(errs, released("a queue pair", C.destroy_qp(q.device.lib, q.qp)))
		q.qp, q.windows = nil, nil
	}
	if q.room != nil {
		q.room.release()
		q.room = nil
	}
	return errors.Join(errs...)
}
