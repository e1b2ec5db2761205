package messenger_test

import (
	"context"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/stacktest"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the simulation's first seed")
	seedCount = flag.Uint64("seeds", 300, "how many seeds each simulation runs; a third of that with -short")
)

// TestSimulationOfSessions has peers dial, send, call, stall, restart and lose links at
// random, and holds what they see against the promise. A seed fixes the
// actions, but not the order in which goroutines run: repeat it with -count.
func TestSimulationOfSessions(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) { newWorld(t, seed).run() })
}

func eachSeed(t *testing.T, run func(t *testing.T, seed uint64)) {
	count := *seedCount
	if testing.Short() {
		count = (count + 2) / 3
	}
	for seed := *firstSeed; seed < *firstSeed+count; seed++ {
		func() {
			defer func() {
				if t.Failed() {
					t.Logf("repeat with: go test ./messenger -run %s -seed %d -seeds 1 -count 100", t.Name(), seed)
				}
			}()
			synctest.Test(t, func(t *testing.T) { run(t, seed) })
		}()
	}
}

var simulatedHosts = []string{hostA, hostB, hostC}

// A world is one run of the simulation.
type world struct {
	t       *testing.T
	ctx     context.Context // keepalives keep time running, so only its deadline shows a hang
	random  *rand.Rand
	network *stacktest.Network
	policy  messenger.Policy
	peers   []*process // by host
	work    sync.WaitGroup

	mu      sync.Mutex
	streams map[*messenger.Conn]*stream
	byID    []*stream
	excused map[[2]int]bool // pairs of hosts between which a Conn may end
}

// A process is one life of a peer.
type process struct {
	*messenger.Messenger
	stack stack.Stack
	host  int
	dead  bool
}

// A stream is what one Conn sends: messages numbered from 1.
type stream struct {
	id   int
	conn *messenger.Conn
	from *process
	to   int
	turn chan struct{} // held while sending, so that numbers are in order

	sent, flushed, handled uint64
	receiver               *messenger.Conn
	receivedBy             *process
	incoming               *stream // what conn receives
}

func newWorld(t *testing.T, seed uint64) *world {
	random := rand.New(rand.NewPCG(seed, 0))
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
	t.Cleanup(cancel)
	w := &world{
		t: t, ctx: ctx, random: random, network: stacktest.NewNetwork(256 << random.IntN(9)),
		streams: make(map[*messenger.Conn]*stream), excused: make(map[[2]int]bool),
		policy: messenger.Policy{
			Delivery:  []messenger.Delivery{messenger.Lossy, messenger.Lossless, messenger.LosslessPeer, messenger.LosslessPeer}[random.IntN(4)],
			SendBytes: 1 << (10 + random.IntN(10)), RecvBytes: 1 << (10 + random.IntN(10)), StallTimeout: 5 * time.Second,
		},
	}
	for host := range simulatedHosts {
		w.peers = append(w.peers, w.boot(host))
	}
	return w
}

func (w *world) boot(host int) *process {
	p := &process{stack: w.network.Host(simulatedHosts[host]), host: host}
	var err error
	p.Messenger, err = messenger.New(messenger.Options{
		Name: fmt.Sprint("osd.", host), Stack: p.stack, Policy: policy(w.policy), Logger: slog.New(slog.DiscardHandler), MaxBackoff: 200 * time.Millisecond,
		Handler: func(ctx context.Context, c *messenger.Conn, m *messenger.Message) { w.handle(ctx, p, c, m) },
		OnEvent: func(_ context.Context, c *messenger.Conn, _ messenger.Event) { w.streamOf(p, c) },
	})
	if err == nil {
		_, err = p.Listen(w.ctx, simulatedHosts[host]+":7000")
	}
	if err != nil {
		w.t.Fatal(err)
	}
	return p
}

func (w *world) streamOf(p *process, c *messenger.Conn) *stream {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.streams[c] == nil {
		s := &stream{id: len(w.byID), conn: c, from: p, to: int(c.Peer().Number), turn: make(chan struct{}, 1)}
		w.streams[c], w.byID = s, append(w.byID, s)
	}
	return w.streams[c]
}

func (w *world) excuse(a, b int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.excused[[2]int{min(a, b), max(a, b)}] = true
}

// The types of message. A pause in milliseconds travels as the priority.
const (
	inSequence = iota
	request
)

func (w *world) handle(ctx context.Context, p *process, c *messenger.Conn, m *messenger.Message) {
	n, own := numberOf(w.t, m), w.streamOf(p, c)
	if m.Type == request {
		echo(ctx, c, m)
		return
	}
	w.mu.Lock()
	s := w.byID[binary.LittleEndian.Uint32(m.Middle)]
	switch {
	case s.receiver != nil && s.receiver != c, own.incoming != nil && own.incoming != s:
		w.t.Errorf("stream %d: message %d crossed into another session", s.id, n)
	case n != s.handled+1:
		w.t.Errorf("stream %d: got message %d after %d", s.id, n, s.handled)
	}
	s.receiver, s.receivedBy, s.handled, own.incoming = c, p, n, s
	w.mu.Unlock()
	time.Sleep(time.Duration(m.Priority) * time.Millisecond)
}

func (w *world) run() {
	for range 20 + w.random.IntN(40) {
		w.act()
		if w.random.IntN(3) > 0 {
			time.Sleep(time.Duration(w.random.IntN(1<<w.random.IntN(16))) * time.Microsecond)
		}
	}
	w.heal()
	w.work.Wait()
	w.check()
	if w.ctx.Err() != nil {
		w.t.Error("a Dial, Call or Flush hung")
	}
	for _, p := range w.peers {
		p.Close()
		p.stack.Close()
	}
	time.Sleep(time.Second) // for handlers in their pause
}

func (w *world) act() {
	r := w.random
	a := r.IntN(len(w.peers))
	b := (a + 1 + r.IntN(len(w.peers)-1)) % len(w.peers)
	from, to := simulatedHosts[a], simulatedHosts[b]
	switch choice := r.IntN(100); {
	case choice < 8:
		w.dial(a, b)
	case choice < 14:
		w.dial(a, b)
		w.dial(b, a)
	case choice < 65:
		w.use()
	case choice < 74:
		w.network.Cut(from, to)
	case choice < 83:
		w.network.CutAfter(from, to, r.Int64N(1<<r.IntN(12)))
	case choice < 86:
		w.network.CorruptAfter(from, to, r.Int64N(1000))
	case choice < 90:
		w.network.Stall(from, to)
	case choice < 95:
		w.network.Resume(from, to)
	case choice < 99:
		w.network.Delay(from, to, time.Duration(r.IntN(3000))*time.Microsecond)
	default:
		w.restart(a)
	}
}

func (w *world) dial(from, to int) {
	p, burst := w.peers[from], w.burst()
	w.work.Go(func() {
		c, err := p.Dial(w.ctx, simulatedHosts[to]+":7000")
		if err != nil {
			w.excuse(from, to) // the listener may have a session that we gave up on
			return
		}
		burst(w.streamOf(p, c))
	})
}

func (w *world) use() {
	pick, burst := w.random.Int(), w.burst()
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.byID) > 0 {
		s := w.byID[pick%len(w.byID)]
		w.work.Go(func() { burst(s) })
	}
}

// burst draws some traffic now, to be sent by another goroutine.
func (w *world) burst() func(*stream) {
	r := w.random
	count, size, pause, call, flush := 1+r.IntN(8), r.IntN(1<<r.IntN(13)), 0, r.IntN(4) == 0, r.IntN(4) == 0
	if r.IntN(8) == 0 {
		pause = r.IntN(30)
	}
	if r.IntN(200) == 0 {
		count, size = 1, 70<<10
	}
	token := r.Uint64()
	return func(s *stream) {
		if call {
			w.call(s, token, size)
		}
		for range count {
			w.send(s, size, pause)
		}
		if flush {
			w.flush(s)
		}
	}
}

func (w *world) send(s *stream, size, pause int) {
	s.turn <- struct{}{}
	defer func() { <-s.turn }()
	w.mu.Lock()
	m := numbered(s.sent+1, size)
	w.mu.Unlock()
	m.Middle, m.Priority = binary.LittleEndian.AppendUint32(nil, uint32(s.id)), uint16(pause)
	// A Send that fails must leave no trace, so the next one reuses its number.
	ctx, cancel := context.WithTimeout(w.ctx, 50*time.Millisecond)
	defer cancel()
	err := s.conn.Send(ctx, m)
	w.mu.Lock()
	defer w.mu.Unlock()
	if err == nil {
		s.sent++
	} else if !errors.Is(err, messenger.ErrNotSent) {
		w.t.Errorf("stream %d: Send failed with %v, want ErrNotSent", s.id, err)
	}
}

func (w *world) call(s *stream, token uint64, size int) {
	req := numbered(token, size)
	req.Type = request
	reply, err := s.conn.Call(w.ctx, req)
	if err != nil {
		if s.conn.Err() == nil {
			w.t.Errorf("stream %d: Call failed on an open Conn: %v", s.id, err)
		}
		return
	}
	defer reply.Release()
	if got := numberOf(w.t, reply); got != token {
		w.t.Errorf("stream %d: a call got another's reply", s.id)
	}
}

func (w *world) flush(s *stream) {
	w.mu.Lock()
	sent := s.sent
	w.mu.Unlock()
	if s.conn.Flush(w.ctx) == nil {
		w.mu.Lock()
		defer w.mu.Unlock()
		s.flushed = max(s.flushed, sent)
	}
}

func (w *world) restart(host int) {
	old := w.peers[host]
	var others []string
	for other, name := range simulatedHosts {
		if other != host {
			others = append(others, name)
			w.excuse(host, other)
		}
	}
	if w.random.IntN(2) == 0 {
		others = nil // it gets to say goodbye
	}
	crash(w.network, &node{Messenger: old.Messenger}, simulatedHosts[host], others...)
	old.stack.Close()
	old.dead = true
	w.peers[host] = w.boot(host)
}

func (w *world) heal() {
	for _, a := range simulatedHosts {
		for _, b := range simulatedHosts {
			w.network.Resume(a, b)
			w.network.Delay(a, b, 0)
			w.network.CutAfter(a, b, -1)
			w.network.CorruptAfter(a, b, -1)
		}
	}
}

func (w *world) check() {
	w.mu.Lock()
	streams := w.byID
	w.mu.Unlock()
	for _, s := range streams {
		w.send(s, 1, 0) // a dead session is found only by using it
		w.flush(s)
	}
	for idle := false; !idle; {
		time.Sleep(300 * time.Millisecond)
		idle = true
		for _, p := range w.peers {
			for _, c := range p.Dump().Conns {
				idle = idle && !c.HandlerRunning
			}
		}
	}
	synctest.Wait()

	w.mu.Lock()
	defer w.mu.Unlock()
	open := make(map[[2]int]int)
	for _, s := range streams {
		err, lossless := s.conn.Err(), s.conn.Lossless()
		excused := w.excused[[2]int{min(s.from.host, s.to), max(s.from.host, s.to)}]
		switch {
		case errors.Is(err, messenger.ErrStalled):
			w.t.Errorf("stream %d stalled: %v", s.id, err)
		case s.handled > s.sent:
			w.t.Errorf("stream %d: %d messages handled of %d sent", s.id, s.handled, s.sent)
		case err == nil && s.handled != s.sent:
			w.t.Errorf("stream %d is open, with %d of %d messages handled: %+v", s.id, s.handled, s.sent, s.conn.Dump())
		case lossless && s.handled < s.flushed && s.receivedBy != nil && !s.receivedBy.dead:
			w.t.Errorf("stream %d: %d messages acknowledged, but %d handled", s.id, s.flushed, s.handled)
		case lossless && err != nil && !excused:
			w.t.Errorf("stream %d ended for no reason: %v", s.id, err)
		}
		if err == nil {
			open[[2]int{s.from.host, s.to}]++
		}
	}
	for hosts, n := range open {
		if n > 1 && w.policy.Delivery == messenger.LosslessPeer {
			w.t.Errorf("host %d has %d sessions with host %d, want 1", hosts[0], n, hosts[1])
		}
	}
}
