package rpc_test

import (
	"context"
	"flag"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/asyncmsgr/msgr/rpc"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed of the differential test")
	seeds     = flag.Uint64("seeds", 500, "how many seeds it plays; a fifth of that with -short")
)

// The oracle is gRPC-Go. One random script is played on it and on rpc, under a
// fake clock. Everything comes to rest after each step, so what each side sees,
// and after which step, must be the same on both.
func TestSameAsGRPC(t *testing.T) {
	n := *seeds
	if testing.Short() {
		n /= 5
	}
	for seed := *firstSeed; seed < *firstSeed+n && !t.Failed(); seed++ {
		s := newScript(seed)
		var got, want []string
		simulate(t, func(w *world) { got = s.play(w, onRPC) })
		simulate(t, func(w *world) { want = s.play(w, onGRPC) })
		for i := range want {
			if got[i] != want[i] {
				t.Fatalf("-seed %d -seeds 1, %v:\n%s\n on rpc: %s\non gRPC: %s", seed, s, strings.Join(want[:i], "\n"), got[i], want[i])
			}
		}
	}
}

const (
	// Larger messages would meet flow control, whose windows differ.
	scriptLimit, scriptBudget = 36 << 10, 60 << 10

	scriptTimeout = time.Minute
)

type action string

const (
	send       action = "send"
	recv       action = "recv"
	closeSend  action = "close"
	header     action = "header"
	cancel     action = "cancel"
	expire     action = "expire"
	serverSend action = "server send"
	serverRecv action = "server recv"
	setHeader  action = "server set header"
	sendHeader action = "server send header"
	setTrailer action = "server set trailer"
	finish     action = "server return"
)

type step struct {
	Action action
	N      int // a size, or a code
}

// A script is one call. The two sides need not agree on its kind.
type script struct {
	Client, Server grpc.StreamDesc
	Invoke         bool // in place of NewStream
	Deadline       bool
	Steps          []step
}

func (s script) String() string {
	return fmt.Sprintf("streams by the client and the server: %t and %t at the client, %t and %t at the server; Invoke: %t",
		s.Client.ClientStreams, s.Client.ServerStreams, s.Server.ClientStreams, s.Server.ServerStreams, s.Invoke)
}

func newScript(seed uint64) (s script) {
	r := rand.New(rand.NewPCG(seed, 0))
	kind := func() grpc.StreamDesc {
		return grpc.StreamDesc{ClientStreams: r.IntN(3) > 0, ServerStreams: r.IntN(3) > 0}
	}
	s.Client, s.Deadline = kind(), r.IntN(2) == 0
	if s.Invoke = r.IntN(5) == 0; s.Invoke {
		s.Client = grpc.StreamDesc{}
	}
	if s.Server = s.Client; r.IntN(6) == 0 && !s.Invoke {
		s.Server = kind()
	}
	actions := slices.Concat(slices.Repeat([]action{send, recv, serverSend, serverRecv}, 5),
		[]action{closeSend, closeSend, header, cancel, expire, setHeader, sendHeader, setTrailer, finish, finish})
	budget := map[action]int{send: scriptBudget, serverSend: scriptBudget}
	for range 2 + r.IntN(20) {
		next := step{Action: actions[r.IntN(len(actions))], N: r.IntN(2) * r.IntN(17)}
		if left, sends := budget[next.Action]; sends {
			if next.N = []int{0, 1, 100, 300, 5000, 33 << 10, 33 << 10, scriptLimit + 1}[r.IntN(8)]; next.N > left {
				next.N = 0
			}
			budget[next.Action] -= next.N
		}
		s.Steps = append(s.Steps, next)
	}
	s.Steps = append(s.Steps, step{Action: finish}, step{Action: recv}, step{Action: recv}, step{Action: cancel})
	return s
}

type transport func(*world, *grpc.ServiceDesc) grpc.ClientConnInterface

func onRPC(w *world, desc *grpc.ServiceDesc) grpc.ClientConnInterface {
	s := w.serve(stub{}, rpc.ServerOptions{MaxRecvMsgSize: scriptLimit})
	s.RegisterService(desc, nil)
	return w.dial(s.addr, rpc.ClientOptions{})
}

func onGRPC(w *world, desc *grpc.ServiceDesc) grpc.ClientConnInterface {
	return w.pairOnGRPC(func(s *grpc.Server) { s.RegisterService(desc, nil) }, []grpc.ServerOption{grpc.MaxRecvMsgSize(scriptLimit)})
}

// A play is one run of a script. Each side has a goroutine that sends and one
// that receives. A step is left out while its goroutine still waits in another.
type play struct {
	script
	clientSender, clientReceiver, serverSender, serverReceiver chan func()

	client grpc.ClientStream
	cancel context.CancelFunc

	mu           sync.Mutex
	seen         []string // since the last step
	server       grpc.ServerStream
	serverResult chan error
	serverFailed bool // gRPC lets a handler that reads on after an error see the rest of a refused message
	clientFailed bool
}

func (s script) play(w *world, connect transport) (transcript []string) {
	p := &play{script: s, serverResult: make(chan error, 1)}
	for _, worker := range []*chan func(){&p.clientSender, &p.clientReceiver, &p.serverSender, &p.serverReceiver} {
		*worker = make(chan func())
		defer close(*worker)
		go func() {
			for do := range *worker {
				do()
			}
		}()
	}
	w.network.Delay("10.0.0.1", "10.0.0.2", 100*time.Microsecond) // so that the client's deadline comes first
	p.begin(w, connect(w, p.service()))
	for i, next := range append([]step{{}}, s.Steps...) {
		p.take(i, next)
		settle()
		p.mu.Lock()
		if p.server != nil {
			p.seen = append(p.seen, fmt.Sprint("handler's context has ended: ", p.server.Context().Err() != nil))
		}
		slices.Sort(p.seen)
		transcript, p.seen = append(transcript, fmt.Sprint(next, " ", strings.Join(p.seen, "; "))), nil
		p.mu.Unlock()
	}
	return transcript
}

func (p *play) see(what ...any) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.seen = append(p.seen, strings.TrimSpace(fmt.Sprintln(what...)))
}

func (p *play) service() *grpc.ServiceDesc {
	if desc := p.Server; desc.ClientStreams || desc.ServerStreams {
		desc.StreamName, desc.Handler = "Play", func(_ any, stream grpc.ServerStream) error { return p.handle(stream) }
		return &grpc.ServiceDesc{ServiceName: "Script", Streams: []grpc.StreamDesc{desc}}
	}
	return &grpc.ServiceDesc{ServiceName: "Script", Methods: []grpc.MethodDesc{{
		MethodName: "Play",
		Handler: func(_ any, ctx context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
			h := &unaryHandler{ctx: ctx, decode: decode, reply: new(pb.Payload)}
			err := p.handle(h)
			return h.reply, err
		},
	}}}
}

func (p *play) handle(stream grpc.ServerStream) error {
	md, _ := metadata.FromIncomingContext(stream.Context())
	_, hasDeadline := stream.Context().Deadline()
	p.see("handler began with", describeMD(md), "and a deadline:", hasDeadline)
	p.mu.Lock()
	p.server = stream
	p.mu.Unlock()
	return <-p.serverResult
}

// A unaryHandler does the steps with what a unary method has. Its reply is the last that it "sent".
type unaryHandler struct {
	grpc.ServerStream
	ctx    context.Context
	decode func(any) error
	reply  any
}

func (h *unaryHandler) Context() context.Context        { return h.ctx }
func (h *unaryHandler) RecvMsg(m any) error             { return h.decode(m) }
func (h *unaryHandler) SendMsg(m any) error             { h.reply = m; return nil }
func (h *unaryHandler) SetHeader(md metadata.MD) error  { return grpc.SetHeader(h.ctx, md) }
func (h *unaryHandler) SendHeader(md metadata.MD) error { return grpc.SendHeader(h.ctx, md) }

func (p *play) begin(w *world, conn grpc.ClientConnInterface) {
	ctx := metadata.AppendToOutgoingContext(w.Context(), "x-one", "1", "x-one", "2", "x-bin", "\x00\xff", "te", "dropped")
	if p.Deadline {
		ctx, p.cancel = context.WithTimeout(ctx, scriptTimeout)
	} else {
		ctx, p.cancel = context.WithCancel(ctx)
	}
	var header, trailer metadata.MD
	opts := []grpc.CallOption{grpc.MaxCallRecvMsgSize(scriptLimit), grpc.Header(&header), grpc.Trailer(&trailer)}
	if !p.Invoke {
		p.client = must(conn.NewStream(ctx, &p.Client, "/Script/Play", append(opts, grpc.OnFinish(func(err error) {
			if isSecondReply(err) {
				err = status.Error(codes.Canceled, "")
			}
			p.see("client finished with", status.Code(err))
		}))...))
		return
	}
	go func() {
		var reply pb.Payload
		err := conn.Invoke(ctx, "/Script/Play", body(p.Steps[0].N), &reply, opts...)
		if code := status.Code(err); code == codes.Canceled || code == codes.DeadlineExceeded || code == codes.ResourceExhausted {
			header, trailer = nil, nil // see the manual: a unary call's header comes with its status
		}
		p.see("invoke", describe(&reply, err), describeMD(header), describeMD(trailer))
	}()
}

func (p *play) take(i int, s step) {
	p.mu.Lock()
	server, serverFailed, clientFailed := p.server, p.serverFailed, p.clientFailed
	p.mu.Unlock()
	md := metadata.Pairs(fmt.Sprint("x-", s.N%3), fmt.Sprint(i))
	on := func(worker chan func(), can bool, do func() any) {
		if !can {
			return
		}
		select {
		case worker <- func() { p.see(s.Action, do()) }:
		default:
		}
	}
	switch streams, handles := p.client != nil, server != nil; s.Action {
	case send:
		on(p.clientSender, streams, func() any { return describe(nil, p.client.SendMsg(body(s.N))) })
	case closeSend:
		on(p.clientSender, streams, func() any { return p.client.CloseSend() })
	case recv:
		on(p.clientReceiver, streams && !clientFailed, p.clientRecv)
	case header:
		on(p.clientReceiver, streams, func() any {
			md, err := p.client.Header()
			return fmt.Sprint(md == nil, describeMD(md), err)
		})
	case cancel:
		p.cancel()
	case expire:
		time.Sleep(scriptTimeout)
	case serverSend:
		on(p.serverSender, handles, func() any { return describeForServer(nil, server.SendMsg(body(s.N))) })
	case serverRecv:
		on(p.serverReceiver, handles && !serverFailed, func() any { return p.serverRecv(server) })
	case setHeader:
		on(p.serverSender, handles, func() any { return describeForServer(nil, server.SetHeader(md)) })
	case sendHeader:
		on(p.serverSender, handles, func() any { return describeForServer(nil, server.SendHeader(md)) })
	case setTrailer:
		on(p.serverSender, handles, func() any { return describeForServer(nil, grpc.SetTrailer(server.Context(), md)) })
	case finish:
		if handles {
			p.serverResult <- scriptStatus(codes.Code(s.N))
			p.mu.Lock()
			p.server = nil
			p.mu.Unlock()
		}
	}
}

func scriptStatus(code codes.Code) error {
	if code == codes.OK {
		return nil
	}
	if code%2 == 0 {
		return status.Error(code, "scripted \xff%20é\n")
	}
	return must(status.New(code, "scripted").WithDetails(text("a detail"), &pb.Empty{})).Err()
}

func (p *play) clientRecv() any {
	var m pb.Payload
	err := p.client.RecvMsg(&m)
	if err == nil && p.Client.ServerStreams {
		return describe(&m, nil)
	}
	if isSecondReply(err) {
		p.cancel()
	}
	p.mu.Lock()
	p.clientFailed = ignoreEOF(err) != nil
	p.mu.Unlock()
	if isSecondReply(err) || status.Code(err) == codes.ResourceExhausted {
		return describe(&m, err) // the client's own refusal races with a trailer that is on its way
	}
	return describe(&m, err) + " " + describeMD(p.client.Trailer())
}

// isSecondReply reports the one error of RecvMsg after which gRPC leaves the stream open until it is cancelled.
func isSecondReply(err error) bool {
	return strings.Contains(status.Convert(err).Message(), "received another message")
}

func (p *play) serverRecv(server grpc.ServerStream) any {
	// Once the context has ended, gRPC picks at random between that and a message that waits.
	if server.Context().Err() != nil {
		return "too late"
	}
	var m pb.Payload
	err := server.RecvMsg(&m)
	p.mu.Lock()
	p.serverFailed = ignoreEOF(err) != nil
	p.mu.Unlock()
	return describeForServer(&m, err)
}

// describe leaves out the text of a status, unless the script gave it.
func describe(m *pb.Payload, err error) string {
	s := status.Convert(err)
	switch {
	case err == nil:
		return fmt.Sprintf("ok, %d bytes, sum %x", len(m.GetBody()), crc32.ChecksumIEEE(m.GetBody()))
	case err == io.EOF: //nolint:errorlint // gRPC promises the value itself
		return "EOF"
	case strings.HasPrefix(s.Message(), "scripted"):
		return fmt.Sprintf("%v %q %v", s.Code(), s.Message(), s.Proto().GetDetails())
	}
	return s.Code().String()
}

// describeForServer allows for gRPC's race between a handler's deadline and the client's word of its own.
func describeForServer(m *pb.Payload, err error) string {
	if code := status.Code(err); code == codes.DeadlineExceeded || code == codes.Canceled {
		return "context ended"
	}
	return describe(m, err)
}

// describeMD leaves out what HTTP/2 adds.
func describeMD(md metadata.MD) string {
	md = md.Copy()
	maps.DeleteFunc(md, func(key string, _ []string) bool { return !strings.HasPrefix(key, "x-") && key != "te" })
	return fmt.Sprintf("%q", map[string][]string(md))
}
