package messenger_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/messenger/internal/flow"
	"github.com/asyncmsgr/msgr/perfcounters"
	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/stacktest"
)

// TestSimulationOfServices has servers call, forward, cancel, shut down and
// restart at random, with random sizes, limits and priorities. It checks that:
//
//   - nothing stalls, and no Conn ends but by a Shutdown or a cut lossy link;
//   - a request runs at most once, and never after ErrNotSent;
//   - when Shutdown returns nil, all that ran there was answered, and all that it sent has arrived;
//   - messages keep their order within a priority, and across priorities unless a Policy says otherwise;
//   - nothing writes to the memory of a CallInto that has returned;
//   - the budgets hold, and are empty at the end;
//   - a Logger that blocks changes none of this.
//
// Each hop of a forwarded request has a Conn of its own, since two Handlers
// that wait for each other are the one stall that is allowed.
func TestSimulationOfServices(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) { newFleet(t, seed).run() })
}

const mostHops = 1 + flow.MostDepth

// A fleet is one run of the simulation.
type fleet struct {
	t        *testing.T
	ctx      context.Context // keepalives keep time running, so only its deadline shows a hang
	random   *rand.Rand
	network  *stacktest.Network
	delivery messenger.Delivery
	largest  int  // message
	cuts     bool // links may break
	mixed    bool // some servers have no windows, so nothing is forwarded
	work     sync.WaitGroup
	unblock  chan struct{} // the loggers

	mu      sync.Mutex
	servers []*server // the present one at each host
	all     []*server
	jobs    []*job
	conns   []*messenger.Conn
	runs    int

	takenBack [][]byte // from CallInto, and zeroed
}

// A server is one life of a process.
type server struct {
	*messenger.Messenger
	host     int
	stack    stack.Stack
	counters perfcounters.Registry
	options  messenger.Options
	policy   messenger.Policy
	windows  bool

	// Guarded by fleet.mu.
	out         map[[2]int]*messenger.Conn // by host and hop
	stopping    bool
	shutdownErr error
}

// A job is one message on one hop.
type job struct {
	plan
	from           *server
	conn, receiver *messenger.Conn
	ranAt          *server
	ran            int // its place among all that ran
	queued         bool
	err            error
	expired        bool
	after          *job // sent before it by the same goroutine, on the same Conn
}

// A plan says what a message is, and what its handler does.
type plan struct {
	route                []int // the hosts after this one
	hop                  int
	call, retain, borrow bool
	into                 bool // by CallInto
	size, replySize      int
	priority             uint16
	pause, patience      time.Duration
}

type blockedWriter chan struct{}

func (w blockedWriter) Write(p []byte) (int, error) { <-w; return len(p), nil }

func newFleet(t *testing.T, seed uint64) *fleet {
	r := rand.New(rand.NewPCG(seed, 1))
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
	t.Cleanup(cancel)
	f := &fleet{
		t: t, ctx: ctx, random: r, unblock: make(chan struct{}),
		delivery: []messenger.Delivery{messenger.Lossy, messenger.Lossless}[r.IntN(2)],
		largest:  []int{1 << 10, 1 << 10, 8 << 10, 8 << 10, 40 << 10, 300 << 10}[r.IntN(6)],
		cuts:     r.IntN(3) == 0, mixed: r.IntN(8) == 0,
	}
	if r.IntN(200) == 0 {
		f.largest = 3 << 20
	}
	f.network = stacktest.NewNetwork(f.largest >> r.IntN(4))
	for host := range simulatedHosts {
		f.servers = append(f.servers, f.boot(f.draw(host)))
	}
	return f
}

// draw chooses the limits of a server, on the scale of this run's messages.
func (f *fleet) draw(host int) *server {
	r := f.random
	limit := func() int { return 1 + r.IntN(f.largest<<3>>r.IntN(7)) }
	s := &server{host: host, windows: !f.mixed || r.IntN(2) == 0, out: make(map[[2]int]*messenger.Conn)}
	s.policy = messenger.Policy{Delivery: f.delivery, SendBytes: limit(), RecvBytes: limit(), StallTimeout: 5 * time.Second}
	s.policy.ByPriority, s.policy.AlignData = r.IntN(3) == 0, r.IntN(4) == 0
	s.options = messenger.Options{TotalSendBytes: limit(), TotalRecvBytes: limit(), MaxBackoff: 100 * time.Millisecond, Logger: slog.New(slog.DiscardHandler)}
	s.options.Workers, s.options.Security.NoDataCRC = 1+r.IntN(2), r.IntN(2) == 0
	if f.mixed { // without windows, only limits that hold all the traffic are safe
		s.policy.SendBytes, s.policy.RecvBytes, s.options.TotalSendBytes, s.options.TotalRecvBytes = 1<<30, 1<<30, 0, 0
	}
	if r.IntN(4) == 0 {
		s.options.Logger = slog.New(slog.NewTextHandler(blockedWriter(f.unblock), nil))
	}
	return s
}

func (f *fleet) boot(s *server) *server {
	s.stack = f.network.Host(simulatedHosts[s.host])
	o := &s.options
	o.Stack, o.Policy, o.Counters = s.stack, policy(s.policy), &s.counters
	o.Handler = func(ctx context.Context, c *messenger.Conn, m *messenger.Message) { f.handle(ctx, s, c, m) }
	o.OnEvent = func(_ context.Context, c *messenger.Conn, e messenger.Event) {
		if e == messenger.Accepted {
			f.note(func() { f.conns = append(f.conns, c) })
		}
	}
	create := messenger.New
	if !s.windows {
		create = messenger.NewWithoutWindows
	}
	var err error
	if s.Messenger, err = create(*o); err == nil {
		_, err = s.Listen(f.ctx, simulatedHosts[s.host]+":7000")
	}
	if err != nil {
		f.t.Error(err)
	}
	f.note(func() { f.all = append(f.all, s) })
	return s
}

func (f *fleet) note(change func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change()
}

func (f *fleet) run() {
	r := f.random
	defer time.AfterFunc(5*time.Minute, func() { f.t.Errorf("something hung:%s", f.describeWork()) }).Stop()
	for range 3 + r.IntN(10) {
		f.act()
		if r.IntN(3) == 0 {
			time.Sleep(time.Duration(r.IntN(1<<r.IntN(20))) * time.Microsecond)
		}
	}
	f.work.Wait()
	f.awaitRest()
	f.checkBudgets()
	for _, i := range r.Perm(len(f.servers)) {
		f.work.Go(func() { f.shutDown(f.servers[i]) })
		time.Sleep(time.Duration(r.IntN(2)) * time.Millisecond)
	}
	f.work.Wait()
	close(f.unblock)
	time.Sleep(2 * time.Second) // for handlers in their pause
	synctest.Wait()
	f.checkJobs()
	for _, memory := range f.takenBack {
		if bytes.Count(memory, []byte{0}) != len(memory) {
			f.t.Error("memory was written after its CallInto had returned")
		}
	}
}

func (f *fleet) act() {
	r := f.random
	a := r.IntN(len(simulatedHosts))
	b := (a + 1 + r.IntN(len(simulatedHosts)-1)) % len(simulatedHosts)
	switch choice := r.IntN(100); {
	case choice < 6:
		f.restart(a)
	case choice < 12:
		f.network.Delay(simulatedHosts[a], simulatedHosts[b], time.Duration(r.IntN(2000))*time.Microsecond)
	case choice < 18 && f.cuts:
		f.network.Cut(simulatedHosts[a], simulatedHosts[b])
	case choice < 24 && f.cuts:
		f.network.CutAfter(simulatedHosts[a], simulatedHosts[b], r.Int64N(int64(2*f.largest)))
	default:
		f.startTraffic(a, b)
	}
}

func (f *fleet) drawPlan(to int) plan {
	r := f.random
	size := func() int { return r.IntN(f.largest>>(r.IntN(2)*r.IntN(12)) + 1) }
	p := plan{call: r.IntN(4) > 0, retain: r.IntN(4) == 0, borrow: r.IntN(2) == 0, size: size(), replySize: size(), priority: uint16(r.IntN(2) * r.IntN(7))}
	p.into = r.IntN(3) == 0
	for at := to; !f.mixed && len(p.route) < mostHops-1 && r.IntN(2) == 0; {
		at = (at + 1 + r.IntN(len(simulatedHosts)-1)) % len(simulatedHosts)
		p.route = append(p.route, at)
	}
	if r.IntN(4) == 0 {
		p.pause = time.Duration(r.IntN(1<<r.IntN(21))) * time.Microsecond
	}
	if r.IntN(6) == 0 {
		p.patience = time.Duration(1+r.IntN(1<<r.IntN(20))) * time.Microsecond
	}
	return p
}

// startTraffic has several goroutines send from one host to another: on a new
// Conn, on the one that they share, or back on one that the other dialled.
func (f *fleet) startTraffic(from, to int) {
	r := f.random
	way := r.IntN(4)
	for range 1 + r.IntN(3) {
		plans := make([]plan, 1+r.IntN(3))
		for i := range plans {
			plans[i] = f.drawPlan(to)
		}
		if r.IntN(8) == 0 { // enough to have the caller read its own replies
			plans = append(slices.Repeat([]plan{{call: true}}, 10), plans...)
		}
		f.work.Go(func() {
			var s *server
			var c *messenger.Conn
			f.note(func() {
				if s = f.servers[from]; way == 0 {
					c = f.acceptedLocked(s, to)
				}
			})
			if c == nil {
				c = f.connTo(s, to, 0, way == 1)
			}
			var last *job
			for i := 0; c != nil && i < len(plans); i++ {
				if j := f.send(f.ctx, s, c, plans[i], last); j.queued && !j.call {
					last = j
				}
			}
		})
	}
}

// acceptedLocked returns a Conn of the first hop that the other host dialled to s, if there is one.
func (f *fleet) acceptedLocked(s *server, other int) *messenger.Conn {
	for _, j := range f.jobs {
		if j.ranAt == s && j.hop == 0 && j.from.host == other && j.conn.Peer().Dialed {
			return j.receiver
		}
	}
	return nil
}

func (f *fleet) connTo(s *server, host, hop int, fresh bool) (c *messenger.Conn) {
	key := [2]int{host, hop}
	f.note(func() { c = s.out[key] })
	if c != nil && c.Err() == nil && !fresh {
		return c
	}
	c, err := s.Dial(f.ctx, simulatedHosts[host]+":7000")
	if err != nil {
		return nil
	}
	f.note(func() { s.out[key], f.conns = c, append(f.conns, c) })
	return c
}

// noise is where all payloads are cut from, each at an offset of its own.
var noise = sync.OnceValue(func() stack.Buffer {
	p := make([]byte, 4<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(p) // it never fails
	return stack.Borrow(p).Retain()
})

func payloadOf(id uint64, size int) stack.Buffer { return noise().Slice(int(id), int(id)+size) }

func (f *fleet) message(id uint64, size int, p plan) *messenger.Message {
	m, payload := &messenger.Message{Front: binary.LittleEndian.AppendUint64(nil, id), Priority: p.priority}, payloadOf(id, size)
	switch {
	case size%5 == 0: // in the part that is joined
		m.Middle = payload.Bytes()
	case p.borrow:
		m.Data = stack.Buffers{stack.Borrow(payload.Bytes())}
	default:
		m.Data = stack.Buffers{payload}
	}
	return m
}

func (f *fleet) idOf(m *messenger.Message, wantSize func(id uint64) int) uint64 {
	id := binary.LittleEndian.Uint64(m.Front)
	rest, whole := bytes.CutPrefix(payloadOf(id, wantSize(id)).Bytes(), m.Middle)
	for i := 0; whole && i < len(m.Data); i++ {
		rest, whole = bytes.CutPrefix(rest, m.Data[i].Bytes())
	}
	if !whole || len(rest) > 0 {
		f.t.Errorf("job %d is damaged", id)
	}
	return id
}

func (f *fleet) send(ctx context.Context, s *server, c *messenger.Conn, p plan, after *job) *job {
	j := &job{plan: p, from: s, conn: c, after: after}
	var id uint64
	f.note(func() { id, f.jobs = uint64(len(f.jobs)), append(f.jobs, j) })
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(f.ctx, cancel)()
	if p.patience > 0 {
		defer time.AfterFunc(p.patience, cancel).Stop()
	}
	var err error
	if m := f.message(id, p.size, p); !p.call {
		err = c.Send(ctx, m)
	} else if m, err = f.call(ctx, c, m, p); err == nil {
		if got := f.idOf(m, func(uint64) int { return p.replySize }); got != id {
			f.t.Errorf("job %d got the reply to %d", id, got)
		}
		m.Release()
	}
	f.note(func() { j.queued, j.err, j.expired = err == nil, err, ctx.Err() != nil })
	return j
}

func (f *fleet) call(ctx context.Context, c *messenger.Conn, m *messenger.Message, p plan) (*messenger.Message, error) {
	if !p.into {
		return c.Call(ctx, m)
	}
	memory := make([]byte, p.replySize)
	reply, err := c.CallInto(ctx, m, stack.Borrow(memory))
	if err != nil {
		clear(memory)
		f.note(func() { f.takenBack = append(f.takenBack, memory) })
	}
	return reply, err
}

func (f *fleet) handle(ctx context.Context, s *server, c *messenger.Conn, m *messenger.Message) {
	var j *job
	id := f.idOf(m, func(id uint64) int {
		f.note(func() { j = f.jobs[id] })
		return j.size
	})
	if s.policy.AlignData {
		wantPages(f.t, m.Data)
	}
	f.note(func() {
		if j.ranAt != nil || m.IsCall() != j.call {
			f.t.Errorf("job %d ran twice, or as the wrong kind", id)
		}
		f.runs++
		j.ranAt, j.receiver, j.ran = s, c, f.runs
	})
	serve := func(m *messenger.Message) {
		time.Sleep(j.pause)
		if len(j.route) > 0 {
			next := j.plan
			next.route, next.hop, next.pause, next.patience = j.route[1:], j.hop+1, 0, 0
			if onward := f.connTo(s, j.route[0], next.hop, false); onward != nil {
				f.send(ctx, s, onward, next, nil)
			}
		}
		if m.IsCall() {
			_ = c.Reply(ctx, m.TID, f.message(binary.LittleEndian.Uint64(m.Front), j.replySize, j.plan)) // the caller's outcome is checked
		}
	}
	if !j.retain {
		serve(m)
		return
	}
	kept := m.Retain()
	go func() {
		defer kept.Release()
		serve(kept)
	}()
}

func (f *fleet) restart(host int) {
	next := f.draw(host)
	f.work.Go(func() {
		var old *server
		f.note(func() { old = f.servers[host] })
		if f.shutDown(old) {
			f.boot(next)
			f.note(func() { f.servers[host] = next })
		}
	})
}

// shutDown reports false if another goroutine does it.
func (f *fleet) shutDown(s *server) (first bool) {
	f.note(func() { first, s.stopping = !s.stopping, true })
	if first {
		err := s.Shutdown(f.ctx)
		s.stack.Close()
		f.note(func() { s.shutdownErr = err })
	}
	return first
}

func (s *server) gauge(name string) int {
	r, _ := s.counters.Read("AsyncMessenger::Worker-0", name)
	return int(r.Level) + int(r.Count)
}

// awaitRest waits until no server has work, or holds any of its budgets.
func (f *fleet) awaitRest() {
	for first := true; first || f.describeWork() != "" && f.ctx.Err() == nil; first = false {
		time.Sleep(200 * time.Millisecond)
		synctest.Wait()
	}
}

func (f *fleet) describeWork() (text string) {
	var servers []*server
	f.note(func() { servers = append(servers, f.servers...) })
	for _, s := range servers {
		send, recv := s.gauge("msgr_send_budget_bytes"), s.gauge("msgr_recv_budget_bytes")
		if retained := s.gauge("msgr_retained_messages"); send+recv+retained > 0 {
			text += fmt.Sprintf("\nhost %d: budgets %d/%d and %d/%d, %d retained, %+v",
				s.host, send, s.options.TotalSendBytes, recv, s.options.TotalRecvBytes, retained, s.policy)
		}
		for _, c := range s.Dump().Conns {
			if c.HandlerRunning || c.QueuedBytes+c.InboxBytes+c.UnackedMessages+c.Waiters > 0 {
				text += fmt.Sprintf("\nhost %d, with %s (%s): %d queued, %d unacked, %d waiters, %d calls; inbox %d of %d bytes, %d missing, held back %v, handler %v",
					s.host, c.Addr, c.State, c.QueuedBytes, c.UnackedMessages, c.Waiters, c.Calls, c.InboxMessages, c.InboxBytes, c.MissingBytes, c.ReadPaused, c.HandlerRunning)
			}
		}
	}
	return text
}

// checkBudgets allows one message too many in each lane, and one for each pass.
func (f *fleet) checkBudgets() {
	over := (flow.Lanes + flow.MostDepth) * (f.largest + 16*flow.Overhead)
	for _, s := range f.servers {
		for name, limit := range map[string]int{"send": s.options.TotalSendBytes, "recv": s.options.TotalRecvBytes} {
			if peak := s.gauge("msgr_" + name + "_budget_max_bytes"); limit > 0 && peak > limit+over {
				f.t.Errorf("host %d held %d bytes of a %s budget of %d", s.host, peak, name, limit)
			}
		}
	}
}

func (f *fleet) checkJobs() {
	f.mu.Lock()
	defer f.mu.Unlock()
	// Only then can nothing be lost. Otherwise what counts is that Shutdown tells the truth.
	certain := !f.cuts && !f.mixed
	for _, s := range f.all {
		if s.shutdownErr != nil && certain {
			f.t.Errorf("host %d: %v", s.host, s.shutdownErr)
		}
	}
	for _, c := range f.conns {
		err := c.Err()
		clean := errors.Is(err, messenger.ErrPeerClosed) || errors.Is(err, messenger.ErrMessengerClosed)
		abandoned := !c.Peer().Dialed && c.Dump().Received == 0 // a Shutdown may cut its own Dial short
		if errors.Is(err, messenger.ErrStalled) || certain && !clean && !abandoned {
			f.t.Errorf("a Conn ended with: %v", err)
		}
	}
	for id, j := range f.jobs {
		if fault := f.judge(j, certain); fault != "" {
			f.t.Errorf("job %d %s: %+v", id, fault, *j)
		}
	}
}

func (f *fleet) judge(j *job, certain bool) (fault string) {
	ran, unknown := j.ranAt != nil, errors.Is(j.err, messenger.ErrOutcomeUnknown)
	lasts := !f.cuts || f.delivery == messenger.Lossless
	switch {
	case j.err != nil && unknown == errors.Is(j.err, messenger.ErrNotSent):
		return "failed with neither or both of the two errors"
	case ran && errors.Is(j.err, messenger.ErrNotSent):
		return "ran, though it was not sent"
	case unknown && !j.expired && certain:
		return "has an unknown outcome"
	case unknown && !j.expired && ran && lasts && j.ranAt.shutdownErr == nil && j.from.shutdownErr == nil:
		return "ran and was not answered, though Shutdown returned nil"
	case j.queued && !ran && certain:
		return "was lost"
	case ran && j.after != nil && j.after.ranAt != nil && j.after.ran > j.ran &&
		(j.priority <= j.after.priority || !j.from.policy.ByPriority && !j.ranAt.policy.ByPriority):
		return "passed an earlier message"
	}
	return ""
}
