//go:build linux && cgo

package ibverbs

// #include "cm.h"
import "C"

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
)

const (
	callBacklog   = 128
	resolveMillis = 2000
	portTries     = 16
)

// A manager holds the addresses of librdmacm's functions. We create the queue pairs
// ourselves; rdma_cm is given only their numbers, and opens each device separately.
type manager struct {
	calls *C.struct_cm_library
	verbs *C.struct_library
}

func loadManager(lib *library) (verbs.Manager, error) {
	m := &manager{new(C.struct_cm_library), lib.calls}
	var why [512]C.char
	if C.load_cm(m.calls, cString("librdmacm.so.1"), &why[0], C.size_t(len(why))) != 0 {
		return nil, fmt.Errorf("load librdmacm: %s; install librdmacm1 (Debian, Ubuntu) or librdmacm (RHEL)", C.GoString(&why[0]))
	}
	return m, nil
}

// A line is one rdma_cm identifier, with an event channel of its own.
type line struct {
	*manager
	channel *C.struct_cma_event_channel
	events  *eventFile
	taken   *C.struct_cm_event
	id      *C.struct_cma_cm_id
}

// newLine takes ownership of id, the identifier of an incoming call. If id is nil it
// creates one.
func (m *manager) newLine(id *C.struct_cma_cm_id) (_ *line, err error) {
	l := &line{manager: m, id: id, taken: new(C.struct_cm_event)}
	if err = l.open(); err != nil {
		return nil, errors.Join(err, l.release())
	}
	return l, nil
}

func (l *line) open() (err error) {
	if l.channel, err = C.cm_create_channel(l.calls); l.channel == nil {
		if errors.Is(err, unix.ENODEV) || errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
			return fmt.Errorf("%w; load rdma_ucm, and let this user, container or unit read and write /dev/infiniband/rdma_cm", err)
		}
		return cause(err)
	}
	if l.events, err = newEventFile(int(l.channel.fd), func() int { return int(C.take_cm_event(l.calls, l.channel, l.taken)) }); err != nil {
		return err
	}
	if l.id != nil {
		return errno(C.cm_migrate(l.calls, l.id, l.channel))
	}
	if l.id, err = C.cm_create_id(l.calls, l.channel); l.id == nil {
		return cause(err)
	}
	return nil
}

// release also refuses a call that was not answered.
func (l *line) release() (err error) {
	if l.events != nil {
		l.events.file.Close()
	}
	if l.id != nil {
		err = released("an identifier of rdma_cm", C.cm_destroy_id(l.calls, l.id))
	}
	if l.channel != nil {
		C.cm_destroy_channel(l.calls, l.channel)
	}
	return err
}

// await checks the result of an asynchronous rdma_cm function, and waits for its
// event, which must be of the given kind.
func (l *line) await(ctx context.Context, result C.int, kind C.uint32_t) error {
	if err := errno(result); err != nil {
		return err
	}
	stop := context.AfterFunc(ctx, func() { _ = l.events.file.SetReadDeadline(time.Unix(1, 0)) }) // fails only after release
	err := l.events.next()
	if !stop() {
		return context.Cause(ctx)
	}
	switch e := l.taken; {
	case err != nil:
		return err
	case e.kind == kind && e.status == 0:
		return nil
	case e.status < 0:
		return fmt.Errorf("%s: %w", C.GoString(e.name), unix.Errno(-e.status))
	case e.kind == C.CMA_CM_EVENT_REJECTED:
		return fmt.Errorf("%s, for reason %d: %w", C.GoString(e.name), e.status, unix.ECONNREFUSED)
	default:
		return fmt.Errorf("%s, with status %d", C.GoString(e.name), e.status)
	}
}

func toAddress(a netip.AddrPort) C.struct_address {
	ip := a.Addr().As16()
	return C.struct_address{ip: *(*[16]C.uint8_t)(unsafe.Pointer(&ip)), port: C.uint16_t(a.Port())}
}

func fromSocket(s *C.struct_sockaddr_storage) net.Addr {
	a := C.from_socket(s)
	ip := netip.AddrFrom16(*(*[16]byte)(unsafe.Pointer(&a.ip)))
	return net.TCPAddrFromAddrPort(netip.AddrPortFrom(ip.Unmap(), uint16(a.port)))
}

type callListener struct {
	line      *line
	addr      net.Addr
	accepting sync.Mutex // held by Accept, so that Close frees nothing under it
	close     func() error
}

// onFreePort runs use with a port that TCP has free. rdma_cm picks ports with no
// regard to TCP's, and software iWARP then binds a TCP socket to the same one.
func onFreePort[T any](ip netip.Addr, use func(netip.AddrPort) (T, error)) (result T, err error) {
	for range portTries {
		var probe *net.TCPListener
		if probe, err = net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(ip, 0))); err != nil {
			return result, fmt.Errorf("rdma_cm: find a free port: %w", err)
		}
		port := probe.Addr().(*net.TCPAddr).AddrPort().Port()
		probe.Close()
		if result, err = use(netip.AddrPortFrom(ip, port)); !errors.Is(err, unix.EADDRINUSE) {
			break
		}
	}
	return result, err
}

func (m *manager) Listen(addr netip.AddrPort) (verbs.CallListener, error) {
	if addr.Port() == 0 {
		return onFreePort(addr.Addr(), m.listenAt)
	}
	return m.listenAt(addr)
}

func (m *manager) listenAt(addr netip.AddrPort) (verbs.CallListener, error) {
	line, err := m.newLine(nil)
	if err == nil {
		if err = errno(C.cm_listen(m.calls, line.id, toAddress(addr), callBacklog)); err != nil {
			err = errors.Join(err, line.release())
		}
	}
	if err != nil {
		return nil, fmt.Errorf("rdma_cm: listen on %s: %w", addr, err)
	}
	l := &callListener{line: line, addr: fromSocket(&line.id.source)}
	l.close = sync.OnceValue(func() error {
		line.events.file.Close()
		l.accepting.Lock()
		defer l.accepting.Unlock()
		return line.release()
	})
	return l, nil
}

func (l *callListener) Addr() net.Addr { return l.addr }
func (l *callListener) Close() error   { return l.close() }

func (l *callListener) Accept() (verbs.Call, error) {
	l.accepting.Lock()
	defer l.accepting.Unlock()
	for {
		err := l.line.events.next()
		if _, fromDevice := errors.AsType[unix.Errno](err); fromDevice {
			return nil, fmt.Errorf("rdma_cm: await a call: %w", err)
		} else if err != nil {
			return nil, net.ErrClosed
		}
		if e := l.line.taken; e.kind == C.CMA_CM_EVENT_CONNECT_REQUEST {
			line, err := l.line.newLine(e.id)
			if err != nil {
				return nil, fmt.Errorf("rdma_cm: take a call: %w", err)
			}
			c := newCall(line)
			c.incoming, c.reads, c.token = true, int(e.reads), *(*verbs.Token)(unsafe.Pointer(&e.token))
			return c, nil
		}
	}
}

func (m *manager) Resolve(ctx context.Context, local netip.Addr, remote netip.AddrPort) (verbs.Call, error) {
	return onFreePort(local, func(from netip.AddrPort) (verbs.Call, error) { return m.resolveFrom(ctx, from, remote) })
}

func (m *manager) resolveFrom(ctx context.Context, local, remote netip.AddrPort) (verbs.Call, error) {
	l, err := m.newLine(nil)
	if err != nil {
		return nil, fmt.Errorf("rdma_cm: %w", err)
	}
	from, to := toAddress(local), toAddress(remote)
	if err = l.await(ctx, C.cm_resolve_addr(m.calls, l.id, from, to, resolveMillis), C.CMA_CM_EVENT_ADDR_RESOLVED); err == nil {
		err = l.await(ctx, C.cm_resolve_route(m.calls, l.id, resolveMillis), C.CMA_CM_EVENT_ROUTE_RESOLVED)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("rdma_cm: find the way from %s to %s: %w", local.Addr(), remote.Addr(), err), l.release())
	}
	return newCall(l), nil
}
