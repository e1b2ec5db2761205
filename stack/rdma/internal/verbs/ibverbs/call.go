//go:build linux && cgo

package ibverbs

// #include "cm.h"
import "C"

import (
	"context"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
)

// A call is one connection of rdma_cm.
type call struct {
	line          *line
	local, remote net.Addr
	close         func() error

	incoming bool
	reads    int // the most that the caller allows
	token    verbs.Token
}

func newCall(l *line) *call {
	return &call{line: l, local: fromSocket(&l.id.source), remote: fromSocket(&l.id.destination), close: sync.OnceValue(func() error {
		C.cm_disconnect(l.calls, l.id) // fails if it never was connected, or no longer is
		return l.release()
	})}
}

func (c *call) LocalAddr() net.Addr               { return c.local }
func (c *call) RemoteAddr() net.Addr              { return c.remote }
func (c *call) Token() verbs.Token                { return c.token }
func (c *call) SetReadDeadline(t time.Time) error { return c.line.events.file.SetReadDeadline(t) }
func (c *call) Close() error                      { return c.close() }

func (c *call) Read([]byte) (int, error) {
	for {
		if err := c.line.events.next(); err != nil {
			return 0, err
		}
		if kind := c.line.taken.kind; kind == C.CMA_CM_EVENT_DISCONNECTED || kind == C.CMA_CM_EVENT_DEVICE_REMOVAL {
			return 0, io.EOF
		}
	}
}

func (c *call) Join(ctx context.Context, qp verbs.QueuePair, link verbs.Link, token verbs.Token) error {
	q := qp.(*queuePair)
	if err := c.join(ctx, q, link, token); err != nil {
		return fmt.Errorf("rdma_cm: connect %s (%s) and %s: %w", q.device.name, c.local, c.remote, err)
	}
	return nil
}

func (c *call) join(ctx context.Context, q *queuePair, link verbs.Link, token verbs.Token) error {
	l := c.line
	if name := C.GoString(C.cm_device_name(l.verbs, l.id)); name != q.device.name {
		return fmt.Errorf("that way leads through the device %q; set ms_async_rdma_device_name to it, or leave it unset", name)
	}
	q.exportID = C.uint64_t(link.ExportID)
	reads := min(link.MaxReads, q.local.MaxReads)
	if c.incoming {
		reads = min(reads, c.reads)
	}
	terms := C.struct_cma_conn_param{
		qp_num: C.uint32_t(q.local.QPN), responder_resources: C.uint8_t(reads), initiator_depth: C.uint8_t(reads),
		retry_count: C.uint8_t(link.RetryCount), rnr_retry_count: C.uint8_t(link.RNRRetryCount),
	}
	if token != (verbs.Token{}) {
		terms.private_data_len = C.uint8_t(len(token))
	}
	offer := func(answer C.int) C.int { return C.cm_offer(l.calls, l.id, answer, terms, (*C.uint8_t)(&token[0])) }

	iWARP := q.path.Transports == verbs.IWARP // the kernel then moves the queue pair itself
	switch {
	case c.incoming:
		if !iWARP {
			if err := c.ready(q, link); err != nil {
				return err
			}
		}
		return l.await(ctx, offer(1), C.CMA_CM_EVENT_ESTABLISHED)
	case iWARP:
		return l.await(ctx, offer(0), C.CMA_CM_EVENT_ESTABLISHED)
	}
	if err := l.await(ctx, offer(0), C.CMA_CM_EVENT_CONNECT_RESPONSE); err != nil {
		return err
	}
	if err := c.ready(q, link); err != nil {
		return err
	}
	return errno(C.cm_establish(l.calls, l.id))
}

// ready takes q to ready-to-send, with the addresses that rdma_cm found and our own timers.
func (c *call) ready(q *queuePair, link verbs.Link) error {
	for i, state := range []string{"INIT", "RTR", "RTS"} {
		attr, mask := C.struct_abi_qp_attr{qp_state: C.ABI_QPS_INIT + C.uint32_t(i)}, C.int(0)
		if err := errno(C.cm_qp_attr(c.line.calls, c.line.id, &attr, &mask)); err != nil {
			return fmt.Errorf("get the attributes for %s: %w", state, err)
		}
		if mtu, ok := mtuCode(link.MTU); ok {
			attr.path_mtu = min(attr.path_mtu, mtu)
		}
		attr.qp_access_flags, attr.traffic_class = q.remoteAccess(), C.uint8_t(link.TrafficClass)
		attr.min_rnr_timer, attr.timeout = C.uint8_t(link.MinRNRTimer), C.uint8_t(link.AckTimeout)
		attr.retry_cnt, attr.rnr_retry = C.uint8_t(link.RetryCount), C.uint8_t(link.RNRRetryCount)
		if err := q.modify(state, mask, attr); err != nil {
			return err
		}
	}
	return nil
}
