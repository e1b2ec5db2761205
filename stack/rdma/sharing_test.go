//go:build linux && !race

package rdma

import (
	"fmt"
	"testing"
	"time"

	"github.com/asyncmsgr/msgr/internal/test/survey"
	"github.com/asyncmsgr/msgr/internal/test/testenv"
	"github.com/asyncmsgr/msgr/stack"
)

// A lane is a connection whose two ends are on one worker of a stack.
type lane struct {
	near, far *socket
	steps     []func() // a message there and back, with a stop wherever something is held
}

func newLane(t *testing.T, near, far stack.Socket) lane {
	l := lane{near: near.(*socket), far: far.(*socket)}
	var held stack.Buffers
	for _, ends := range [][2]stack.Socket{{near, far}, {far, near}} {
		l.steps = append(l.steps,
			func() { mustWrite(t, ends[0], pattern(100)) },
			func() { held = mustBorrow(t, ends[1], 100) },
			func() { held.Release() })
	}
	return l
}

func (l lane) run(rounds int) {
	for range rounds {
		for _, step := range l.steps {
			step()
		}
	}
}

// own returns what the lane's worker owns in the listener's stack.
func (l lane) own() []any {
	d := l.far.device
	return []any{l.far, d, d.worker}
}

// Both lanes are surveyed in the listener's stack, which writes as well as reads.
func TestWorkersShareNothingOnTheWayOfAMessage(t *testing.T) {
	a, b := onShm(t, Options{Workers: 2}, Options{Workers: 2})
	listener := b.listen()
	var lanes [2]lane
	for i := range lanes {
		near, far := a.dial(listener)
		lanes[i] = newLane(t, near, far)
	}
	if lanes[0].far.device.worker == lanes[1].far.device.worker {
		t.Fatal("both connections are on one worker")
	}
	// The marks settle, and the scratch space reaches its size.
	for _, l := range lanes {
		l.run(100)
	}

	for i, l := range lanes {
		t.Run(fmt.Sprint("locks beside worker ", i), func(t *testing.T) {
			others := survey.Of(b.Stack, l.own()...)
			if len(others.Locks) < 10 {
				t.Fatalf("the survey found only %d locks", len(others.Locks))
			}
			unlock := others.LockAll()
			defer unlock()
			watch := time.AfterFunc(testenv.Patience, unlock)
			if l.run(100); !watch.Stop() {
				t.Error("a message waited for a lock outside its worker")
			}
		})
	}

	// The other worker is left out of each survey: its standby goroutine writes at any time.
	var written [2]map[uintptr]string
	for i, l := range lanes {
		other := lanes[1-i].own()
		written[i] = survey.Of(b.Stack, other...).Changes(l.steps)
		if len(written[i]) < 10 {
			t.Fatalf("worker %d wrote only to %v", i, written[i])
		}
	}
	for line, name := range written[0] {
		if other, ok := written[1][line]; ok {
			t.Errorf("one worker writes %s, and the other %s on the same cache line", name, other)
		}
	}
}
