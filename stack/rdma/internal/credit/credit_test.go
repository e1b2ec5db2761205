package credit

import (
	"flag"
	"fmt"
	"testing"
)

const largestWindow = 3

type recordKind uint8

const (
	none recordKind = iota
	data
	offer
	control
	filler
)

type record struct {
	kind  recordKind
	grant Grant
}

// An end is a Ledger with what it stands for: real receives, and records on their way.
type end struct {
	ledger   Ledger
	receives int                                   // posted
	inbound  [largestWindow + ControlWindow]record // sent to this end, oldest first
	unread   [largestWindow]recordKind
}

// A world is both ends.
type world [2]end

// A key is a world, packed so that millions fit in memory.
type key [2]struct {
	counts  uint64
	elastic uint32
	inbound [largestWindow + ControlWindow]uint16
}

func bit(b bool) int {
	if b {
		return 1
	}
	return 0
}

func (f Flags) packed() int {
	return bit(f&Probe != 0) | bit(f&Short != 0)<<1 | bit(f&Starved != 0)<<2 | bit(f&Reclaim != 0)<<3
}

func (w *world) key() (k key) {
	for i := range w {
		e, l := &w[i], &w[i].ledger
		for _, n := range [...]int{
			l.held, l.granted, l.unread, l.taken, l.owed, l.controlHeld, l.controlOwed, e.receives,
			bit(l.urgent), bit(l.answer), l.flags.packed(), bit(l.nudge), int(e.unread[0]), int(e.unread[1]), int(e.unread[2]),
		} {
			k[i].counts = k[i].counts<<4 | uint64(n)
		}
		for _, n := range [...]int{l.window, l.peerWindow, l.resized + largestWindow, bit(l.reclaimed)} {
			k[i].elastic = k[i].elastic<<4 | uint32(n)
		}
		for j, r := range e.inbound {
			// Starved is left out: in this model a window may grow at any time.
			k[i].inbound[j] = uint16(int(r.kind)<<10 | r.grant.Window<<8 | r.grant.Data<<6 | r.grant.Control<<4 | (r.grant.Flags &^ Starved).packed())
		}
	}
	return k
}

func push[T comparable](queue []T, item T) bool {
	var empty T
	for i := range queue {
		if queue[i] == empty {
			queue[i] = item
			return true
		}
	}
	return false
}

func pop[T any](queue []T) T {
	var empty T
	item := queue[0]
	copy(queue, queue[1:])
	queue[len(queue)-1] = empty
	return item
}

// A move is one thing that end i may do. It reports whether it could.
type move struct {
	// A duty is what the stack does unasked. The application may never make the other moves.
	duty bool
	do   func(w *world, i int) (bool, error)
}

func send(w *world, i int, kind recordKind) (bool, error) {
	l, peer := &w[i].ledger, &w[1-i]
	r := record{kind, l.Next()}
	if kind == control {
		l.SentControl()
	} else {
		l.SentData()
	}
	if peer.receives--; peer.receives < 0 || !push(peer.inbound[:], r) {
		return true, fmt.Errorf("end %d sent with no receive posted", i)
	}
	return true, nil
}

func write(kind recordKind) move {
	return move{do: func(w *world, i int) (bool, error) {
		if w[i].ledger.Held() == 0 {
			return false, nil
		}
		return send(w, i, kind)
	}}
}

func repost(e *end, change int) {
	e.receives += e.ledger.taken + change
	e.ledger.Reposted(change, false)
}

func receive(w *world, i int) (bool, error) {
	e := &w[i]
	switch r := pop(e.inbound[:]); r.kind {
	case none:
		return false, nil
	case control:
		e.receives++
		return true, e.ledger.ReceiveControl(r.grant)
	case filler:
		return true, e.ledger.ReceiveFiller(r.grant)
	default:
		push(e.unread[:], r.kind)
		return true, e.ledger.ReceiveData(r.grant)
	}
}

func moves(offers, probes bool) []move {
	all := []move{
		write(data),
		{true, func(w *world, i int) (bool, error) {
			if !w[i].ledger.ControlDue() {
				return false, nil
			}
			return send(w, i, control)
		}},
		{true, receive},
		{false, func(w *world, i int) (bool, error) {
			kind := pop(w[i].unread[:])
			if kind != none {
				w[i].ledger.Take(kind == offer)
			}
			return kind != none, nil
		}},
		{true, func(w *world, i int) (bool, error) {
			due := w[i].ledger.RepostDue()
			repost(&w[i], 0)
			return due, nil
		}},
		{false, func(w *world, i int) (bool, error) { repost(&w[i], 0); return true, nil }},
	}
	if offers {
		all = append(all, write(offer))
	}
	if probes {
		all = append(all, move{false, func(w *world, i int) (bool, error) {
			if i == 0 {
				w[i].ledger.Ask(Probe)
			} else {
				w[i].ledger.Nudge()
			}
			return true, nil
		}})
	}
	return all
}

// resizes let the window of end 0 grow, shrink and ask for fillers at any time.
// End 1 only writes.
func resizes() []move {
	at := func(end int, m move) move {
		return move{m.duty, func(w *world, i int) (bool, error) {
			if i != end {
				return false, nil
			}
			return m.do(w, i)
		}}
	}
	resize := func(change int) move {
		return at(0, move{false, func(w *world, _ int) (bool, error) {
			l := &w[0].ledger
			if size := l.Window() + change; size < 1 || size > l.limit || l.Taken()+change < 0 {
				return false, nil
			}
			repost(&w[0], change)
			return true, nil
		}})
	}
	all := moves(false, false)
	all[0] = at(1, all[0])
	return append(all, resize(1), resize(-1),
		at(0, move{false, func(w *world, _ int) (bool, error) { w[0].ledger.Ask(Reclaim); return true, nil }}),
		at(1, move{true, func(w *world, _ int) (could bool, err error) {
			could = w[1].ledger.reclaimed
			for n := w[1].ledger.TakeFillers(); n > 0 && err == nil; n-- {
				_, err = send(w, 1, filler)
			}
			return could, err
		}}))
}

// checkSum checks that held + in flight + unread + owed is the window, each way.
func (w *world) checkSum() error {
	for i := range w {
		sender, reader := &w[i], &w[1-i]
		sum := sender.ledger.Held() + reader.ledger.unread + reader.ledger.Owed()
		for _, r := range reader.inbound {
			sum += bit(r.kind != none && r.kind != control)
		}
		for _, r := range sender.inbound {
			sum += r.grant.Data
		}
		if l := &sender.ledger; l.Settled() && (l.RepostDue() || l.ControlDue() || l.reclaimed) {
			return fmt.Errorf("end %d passes for settled with something due", i)
		}
		if sum != sender.ledger.PeerWindow() {
			return fmt.Errorf("end %d's credits sum to %d", i, sum)
		}
	}
	return nil
}

// checkRest is for a world with no duty left. Nobody may be waiting in it,
// but for a reader that has something to read.
func (w *world) checkRest() error {
	for i := range w {
		if l := &w[i].ledger; l.Held() == 0 && w[1-i].ledger.unread == 0 || l.urgent || l.flags != 0 || l.answer || l.nudge {
			return fmt.Errorf("deadlock: end %d waits for a credit, or to report an offer, probe or answer", i)
		}
	}
	return nil
}

type progress uint8

const (
	unseen   progress = iota
	deferred          // it waits in later
	entered           // its duties are being followed
	settled           // no chain of duties from it is endless
)

// An explorer visits every world that any order of moves can reach.
type explorer struct {
	moves []move
	seen  map[key]progress
	later []world
}

// visit follows duties depth first, so that it meets any cycle of them, and
// leaves the worlds behind other moves for later.
func (x *explorer) visit(w *world) error {
	k := w.key()
	switch x.seen[k] {
	case settled:
		return nil
	case entered:
		return fmt.Errorf("livelock: duties go round for ever in %+v", *w)
	}
	x.seen[k] = entered
	err, atRest, next := w.checkSum(), true, new(world)
	for n := 0; n < 2*len(x.moves) && err == nil; n++ {
		m := x.moves[n/2]
		var could bool
		*next = *w
		if could, err = m.do(next, n%2); !could || err != nil {
			continue
		}
		if m.duty {
			atRest = false
			if err := x.visit(next); err != nil {
				return err
			}
		} else if k := next.key(); x.seen[k] == unseen {
			x.seen[k] = deferred
			x.later = append(x.later, *next)
		}
	}
	if err == nil && atRest {
		err = w.checkRest()
	}
	if err != nil {
		return fmt.Errorf("%w in %+v", err, *w)
	}
	x.seen[k] = settled
	return nil
}

func explore(a, b Ledger, moves []move) (worlds int, err error) {
	x := explorer{moves: moves, seen: make(map[key]progress)}
	x.later = []world{{
		{ledger: a, receives: a.Window() + ControlWindow},
		{ledger: b, receives: b.Window() + ControlWindow},
	}}
	for len(x.later) > 0 && err == nil {
		w := x.later[len(x.later)-1]
		x.later = x.later[:len(x.later)-1]
		err = x.visit(&w)
	}
	return len(x.seen), err
}

var exploreAll = flag.Bool("explore-all", false, "also explore the model that takes long")

func TestNoOrderOfEventsDeadlocksOrOverruns(t *testing.T) {
	for _, tt := range []struct {
		window, markA, markB int
		offers, probes, long bool
	}{
		{1, 1, 1, true, true, false},
		{2, 1, 1, true, false, false},
		{3, 1, 2, false, false, false},
		{3, 2, 2, true, false, true},
	} {
		if tt.long && !*exploreAll {
			continue
		}
		t.Run(fmt.Sprintf("window %d, marks %d and %d, offers %t, probes %t", tt.window, tt.markA, tt.markB, tt.offers, tt.probes), func(t *testing.T) {
			worlds, err := explore(New(tt.window, tt.markA), New(tt.window, tt.markB), moves(tt.offers, tt.probes))
			if err != nil {
				t.Fatal(err)
			}
			t.Logf("%d states", worlds)
		})
	}
}

func TestNoOrderOfResizesDeadlocksOrOverruns(t *testing.T) {
	worlds, err := explore(NewElastic(1, 3, 2), NewElastic(1, 3, 2), resizes())
	if err != nil {
		t.Fatal(err)
	}
	t.Logf("%d states", worlds)
}

func TestExplorerFindsADeadlock(t *testing.T) {
	if _, err := explore(New(2, 3), New(2, 3), moves(false, false)); err == nil {
		t.Error("a mark above the window passed")
	}
}

func TestPeerThatBreaksTheRulesIsCaught(t *testing.T) {
	for name, tt := range map[string]struct {
		allowed int
		receive func(*Ledger) error
	}{
		"data beyond the window":      {2, func(l *Ledger) error { return l.ReceiveData(Grant{}) }},
		"control beyond its window":   {ControlWindow, func(l *Ledger) error { return l.ReceiveControl(Grant{}) }},
		"a filler for a fixed window": {0, func(l *Ledger) error { return l.ReceiveFiller(Grant{}) }},
		"a resize of a fixed window":  {0, func(l *Ledger) error { return l.ReceiveControl(Grant{Window: 2}) }},
		"credits never spent":         {0, func(l *Ledger) error { return l.ReceiveData(Grant{Data: 1}) }},
		"control credits never spent": {0, func(l *Ledger) error { return l.ReceiveControl(Grant{Control: 1}) }},
	} {
		l := New(2, 1)
		for i := range tt.allowed + 1 {
			if err := tt.receive(&l); (err != nil) != (i == tt.allowed) {
				t.Errorf("%s: record %d gave %v, want an error only for record %d", name, i, err, tt.allowed)
			}
		}
	}
}

func TestScaledMarkStaysInsideAgreedWindow(t *testing.T) {
	for configured := 2; configured <= 255; configured++ {
		for agreed := 2; agreed <= configured; agreed++ {
			if mark := Scale(configured-1, configured, agreed); mark < 1 || mark >= agreed {
				t.Fatalf("Scale(%d, %d, %d) = %d, want 1 to %d", configured-1, configured, agreed, mark, agreed-1)
			}
		}
	}
}
