package ping

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/stack"
)

// SplitAddr splits HOST:PORT, and says what is wrong with any other text.
func SplitAddr(addr string) (host string, port uint16, err error) {
	const longestName = 253
	host, digits, _ := net.SplitHostPort(addr) // both are empty after an error
	number, err := strconv.ParseUint(digits, 10, 16)
	unprintable := strings.ContainsFunc(host, func(r rune) bool { return r <= ' ' || r > '~' })
	if err != nil || number == 0 || host == "" || len(host) > longestName || unprintable {
		return "", 0, fmt.Errorf("%.80q is not HOST:PORT, such as node1:6800, 192.0.2.1:6800 or [2001:db8::1]:6800", addr)
	}
	return host, uint16(number), nil
}

// hostPort returns the address without the v2: and /NONCE of Ceph's form.
func (p *probe) hostPort() string {
	if rest, ok := strings.CutPrefix(p.addr, "v2:"); ok && strings.Contains(rest, ":") {
		rest, _, _ = strings.Cut(rest, "/")
		return rest
	}
	return p.addr
}

func (p *probe) resolve(ctx context.Context) bool {
	host, _, err := SplitAddr(p.hostPort())
	if err != nil {
		return p.note(StepName, Failed, "%v", err)
	}
	if _, err := netip.ParseAddr(host); err == nil {
		return p.note(StepName, OK, "%s is an address", host)
	}
	if p.routed {
		return p.note(StepName, OK, "%s is left for the router to look up", host)
	}
	ctx, cancel := context.WithTimeout(ctx, p.plan.Timeout)
	defer cancel()
	addrs, err := net.DefaultResolver.LookupHost(ctx, host)
	if err != nil {
		return p.note(StepName, Failed, "%v; check the spelling, /etc/hosts and DNS", err)
	}
	return p.note(StepName, OK, "%s is %s", host, strings.Join(addrs, ", "))
}

// A watchedStack remembers its first socket, which tells a failure of the
// socket from one of the handshake. It serves one Messenger.Dial.
type watchedStack struct {
	stack.Stack
	rail          string
	opened        time.Time
	local, remote net.Addr // nil until there is a socket
	status        stack.Status
}

func (w *watchedStack) Dial(ctx context.Context, addr string) (stack.Socket, error) {
	socket, err := w.Stack.Dial(ctx, addr)
	if err == nil && w.rail != "" {
		socket, err = w.redialOnRail(ctx, addr, socket)
	}
	if err == nil && w.local == nil {
		w.opened, w.local, w.remote, w.status = time.Now(), socket.LocalAddr(), socket.RemoteAddr(), socket.Status()
	}
	return socket, err
}

func (p *probe) connect(ctx context.Context, m *messenger.Messenger) bool {
	start := time.Now()
	conn, err := m.Dial(ctx, p.addr)
	if p.stack.local == nil {
		return p.noteNoSocket(ctx, err)
	}
	shaking := time.Since(p.stack.opened)
	p.noteSocket(p.stack.opened.Sub(start))
	if errors.Is(err, messenger.ErrAuth) {
		p.note(StepHandshake, OK, "the peer speaks msgr2")
		return p.note(StepAuthentication, Failed, "%s", p.cause(err))
	} else if err != nil {
		return p.note(StepHandshake, Failed, "%s", p.cause(err))
	}
	p.conn = conn
	p.note(StepHandshake, OK, "the peer is %s, in %v", conn.Peer(), rounded(shaking))
	switch mode := conn.Dump().Mode; {
	case conn.Peer().Identity != "":
		return p.note(StepAuthentication, OK, "admitted, with TLS; the peer's certificate is for %q", conn.Peer().Identity)
	case mode != messenger.ModeCRC:
		return p.note(StepAuthentication, OK, "admitted, in %s mode", mode)
	case p.keyed:
		return p.note(StepAuthentication, OK, "admitted, in crc mode, which does not encrypt")
	}
	return p.note(StepAuthentication, OK, "none: the peer asks for no key")
}

// cause returns a Dial's error without the address, which the reader has.
func (p *probe) cause(err error) string {
	text := strings.TrimPrefix(err.Error(), "messenger: dial "+p.addr+": ")
	return strings.ReplaceAll(text, context.DeadlineExceeded.Error(), fmt.Sprintf("no answer in %v", p.plan.Timeout))
}

func (p *probe) noteSocket(took time.Duration) {
	status := p.stack.status
	p.Stack, p.Provider, p.MTU = status.Stack, status.Provider, interfaceMTU(p.stack.local)
	route := fmt.Sprintf("%v to %v", p.stack.local, p.stack.remote)
	if status.Router != "" {
		route += " through " + status.Router
	}
	if p.Rails = railNames(status); len(p.Rails) > 0 {
		route += ", with rails in " + strings.Join(p.Rails, " and ")
	}
	if p.MTU > 0 {
		route += fmt.Sprintf(", MTU %d", p.MTU)
	}
	p.note(StepSocket, OK, "%s, in %v", route, rounded(took))
	if p.FellBack() {
		p.note(StepRDMA, Fallback, "TCP carries the bytes: %s", status.Reason)
	} else if p.rdma {
		p.note(StepRDMA, OK, "%s: %s", status.Provider, status.Reason)
	}
}

func (p *probe) noteNoSocket(ctx context.Context, err error) bool {
	if p.rdma && !p.routed && p.plan.Rail == "" && p.tcpConnects(ctx) {
		p.note(StepSocket, OK, "TCP connects")
		return p.note(StepRDMA, Failed, "%s; run msgrctl doctor at both ends", p.cause(err))
	}
	advice := "check that the host is up, and the routes and firewalls on the way"
	if errors.Is(err, syscall.ECONNREFUSED) {
		advice = "nothing listens on that port, or a firewall rejects it"
	}
	return p.note(StepSocket, Failed, "%s; %s", p.cause(err), advice)
}

// tcpConnects tries the first half of an RDMA stack's Dial, whose error does not always say which half failed.
func (p *probe) tcpConnects(ctx context.Context) bool {
	dialer := net.Dialer{Timeout: p.plan.Timeout}
	conn, err := dialer.DialContext(ctx, "tcp", p.hostPort())
	if err == nil {
		conn.Close()
	}
	return err == nil
}

// interfaceMTU returns 0 if no interface is found to have the address.
func interfaceMTU(local net.Addr) int {
	tcp, ok := local.(*net.TCPAddr)
	if !ok {
		return 0
	}
	interfaces, _ := net.Interfaces()
	for _, face := range interfaces {
		addrs, _ := face.Addrs()
		if slices.ContainsFunc(addrs, func(a net.Addr) bool {
			network, ok := a.(*net.IPNet)
			return ok && network.IP.Equal(tcp.IP)
		}) {
			return face.MTU
		}
	}
	return 0
}
