package rdma

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math"
	"net"
	"os"
	"testing"
	"time"

	"github.com/asyncmsgr/msgr/internal/test/testenv"
	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs/fake"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/wire"
)

var errCut = errors.New("the connection was cut")

// A cutSocket fails once so many bytes have passed, in either direction.
type cutSocket struct {
	stack.Socket
	left int
}

func (s *cutSocket) Read(p []byte) (int, error) {
	if s.left == 0 {
		return 0, errCut
	}
	n, err := s.Socket.Read(p[:min(len(p), s.left)])
	if n > 0 { // the silent read of an open socket must not write
		s.left -= n
	}
	return n, err
}

func (s *cutSocket) Write(p []byte) (int, error) {
	n, err := s.Socket.Write(p[:min(len(p), s.left)])
	if s.left -= n; err == nil && n < len(p) {
		err = errCut
	}
	return n, err
}

func openDescriptors() int {
	all, _ := os.ReadDir("/proc/self/fd") // none where there is no such folder
	return len(all)
}

// cutHandshakeLeaksNothing cuts a handshake after every stride'th byte.
func cutHandshakeLeaksNothing(t *testing.T, on fabric, stride int) {
	for _, dialect := range []string{DialectNative, DialectCeph} {
		a, b := on(t, Options{Dialect: dialect}, Options{})
		listener := b.listen()
		near, far := a.dial(listener)
		go func() {
			for s, err := listener.Accept(); err == nil; s, err = listener.Accept() {
				s.Close()
			}
		}()
		before, receives := openDescriptors(), b.value("rx_bufs_in_use")
		shake := func(cut int) (passed int, _ error) {
			control, err := a.tcp.Dial(t.Context(), listener.Addr().String())
			if err != nil {
				t.Fatal(err)
			}
			limited := &cutSocket{control, cut}
			s, err := a.setup.Dial(t.Context(), limited)
			if passed = cut - limited.left; err == nil {
				s.Close()
			}
			return passed, err
		}
		length, err := shake(math.MaxInt)
		if err != nil {
			t.Fatal(err)
		}
		for cut := length - 1; cut >= 0; cut -= stride {
			if _, err := shake(cut); err == nil {
				t.Errorf("%s, cut after %d of %d bytes: got no error", dialect, cut, length)
			}
		}
		b.await("handshakes_pending", 0)
		for _, n := range []*node{a, b} {
			n.await("active_queue_pair", 1)
			n.await("rx_bufs_in_use", receives)
		}
		testenv.Eventually(t, "the descriptors to be closed", func() bool { return openDescriptors() <= before })
		transfer(t, near, far, pattern(100))
	}
}

func TestHandshakeCutAtEveryByteLeaksNothing(t *testing.T) {
	eachFabric(t, func(t *testing.T, on fabric) { cutHandshakeLeaksNothing(t, on, 1) })
}

// A scriptedConn is a peer that says its script, whatever it is told, and hangs up.
type scriptedConn struct {
	net.Conn // nil: no other method is called
	script   io.Reader
}

func (c scriptedConn) Read(p []byte) (int, error)    { return c.script.Read(p) }
func (scriptedConn) Write(p []byte) (int, error)     { return len(p), nil }
func (scriptedConn) Close() error                    { return nil }
func (scriptedConn) LocalAddr() net.Addr             { return &net.TCPAddr{} }
func (scriptedConn) RemoteAddr() net.Addr            { return &net.TCPAddr{} }
func (scriptedConn) SetDeadline(time.Time) error     { return nil }
func (scriptedConn) SetReadDeadline(time.Time) error { return nil }

// FuzzPeerInHandshake runs both roles against any bytes. The fabric's clean-up looks for leaks.
func FuzzPeerInHandshake(f *testing.F) {
	endpoint := verbs.Endpoint{LID: 1, QPN: 9, MTU: 1024, MaxReads: 1}
	hello := wire.Hello{Version: 1, Provider: "fake", Window: 8, ChunkSize: 1 << 10, Endpoint: endpoint}.Message()
	elastic := wire.Hello{Version: 1, Provider: "fake", Window: 32, ChunkSize: 1 << 10, Elastic: true, Endpoint: endpoint}.Message()
	endpoint.Reach = verbs.Reach{Transports: verbs.RoCEv2}
	proving := wire.Hello{Version: 1, Provider: "fake", Window: 8, ChunkSize: 1 << 10, Proof: true, Endpoint: endpoint}
	calling := proving
	calling.Endpoint.Reach.NeedsCM = true
	for _, messages := range [][]wire.Message{
		{hello, {Step: wire.StepReady}},
		{elastic, {Step: wire.StepReady}},
		{proving.Message(), {Step: wire.StepReady}, {Step: wire.StepReady}, {Step: wire.StepReady}},
		{calling.Message(), {Step: wire.StepReady}},
		{{Step: wire.StepDeadPath, Body: []byte("\x1b[2J\n")}},
		{hello, {Step: wire.StepRefuse, Body: []byte("\x1b[2J\n")}, {Step: wire.StepUseTCP}},
	} {
		var script bytes.Buffer
		for _, m := range messages {
			_ = m.Send(&script)
		}
		f.Add([]byte(wire.DialerGreeting), script.Bytes(), false, false)
		f.Add([]byte(wire.ListenerGreeting), script.Bytes(), false, true)
	}
	last := wire.CephRecord{Endpoint: endpoint, PeerQPN: 1}.Bytes()
	f.Add(wire.CephRecord{Endpoint: endpoint}.Bytes(), last, true, false)
	f.Add(last, []byte{}, true, false)
	f.Add([]byte(wire.Notice), []byte("\x1b[2J\n"), true, false)

	f.Fuzz(func(t *testing.T, first, rest []byte, ceph, fallback bool) {
		o := Options{Fallback: fallback, BufferSize: 1 << 10, ReceiveBuffers: 36, HandshakeTimeout: 20 * time.Millisecond}
		if ceph {
			o.Dialect = DialectCeph
		}
		a, b := onFake(fake.Config{})(t, o, o)
		for _, n := range []*node{a, b} {
			control := stack.Adapt(scriptedConn{script: io.MultiReader(bytes.NewReader(first), bytes.NewReader(rest))}, "script", new(stack.Pool))
			shake := n.setup.Dial
			if n == b {
				shake = func(ctx context.Context, control stack.Socket) (stack.Socket, error) {
					return n.setup.Accept(ctx, control, &new(pending).spoke)
				}
			}
			if s, err := shake(t.Context(), control); err == nil {
				s.Close()
			} else if text := err.Error(); text != wire.Text([]byte(text)) {
				t.Errorf("the error %q is not safe to print", text)
			}
		}
	})
}
