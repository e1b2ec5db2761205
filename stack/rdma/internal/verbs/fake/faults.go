package fake

import (
	"errors"
	"fmt"
	"sync"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
)

// ErrInjected is wrapped by the error of a call that [Host.FailCall] chose.
var ErrInjected = errors.New("injected fault")

// A Step is a method that can be made to fail.
type Step uint8

// The steps, named after their methods.
const (
	Choose Step = iota
	Open
	Alloc
	NewQueuePair
	Connect
	Established
	PostSend
	PostRecv
	Export
	NewDomain
	Resolve
	stepCount
)

func (s Step) String() string {
	return [stepCount]string{
		"Choose", "Open", "Alloc", "NewQueuePair", "Connect", "Established", "PostSend", "PostRecv", "Export", "NewDomain", "Resolve",
	}[s]
}

// Steps returns every Step.
func Steps() []Step {
	steps := make([]Step, stepCount)
	for i := range steps {
		steps[i] = Step(i)
	}
	return steps
}

type faults struct {
	calls, failAt [stepCount]int

	requestsLeft  int // until the one that fails; 0 if none will
	requestStatus verbs.Status

	heldSends, heldCompletions, frozen int // holds in force
	portDown                           bool
	dropsFrom                          *int
}

func (f *faults) call(step Step) error {
	f.calls[step]++
	if f.calls[step] == f.failAt[step] {
		return fmt.Errorf("fake: %v: %w", step, ErrInjected)
	}
	return nil
}

// request returns the status that is forced on the next request, if any.
func (f *faults) request() verbs.Status {
	if f.requestsLeft == 0 {
		return verbs.Success
	}
	if f.requestsLeft--; f.requestsLeft > 0 {
		return verbs.Success
	}
	return f.requestStatus
}

// FailCall makes the nth call of step from now fail, once: 1 is the next.
func (h *Host) FailCall(step Step, nth int) {
	defer h.fabric.lock().Unlock()
	h.faults.failAt[step] = h.faults.calls[step] + nth
}

// Calls returns how often step was called on h.
func (h *Host) Calls(step Step) int {
	defer h.fabric.lock().Unlock()
	return h.faults.calls[step]
}

// FailRequest makes the nth SEND or READ that h carries out from now end with
// status, which fails its queue pair: 1 is the next.
func (h *Host) FailRequest(nth int, status verbs.Status) {
	defer h.fabric.lock().Unlock()
	h.faults.requestsLeft, h.faults.requestStatus = nth, status
}

// DropPackets is a firewall, or a switch with a small MTU: requests from and to h
// that need a packet of n bytes or more end as RetryExceeded, and the port stays up.
func (h *Host) DropPackets(n int) (mend func()) {
	defer h.fabric.lock().Unlock()
	h.faults.dropsFrom = &n
	return func() {
		defer h.fabric.lock().Unlock()
		h.faults.dropsFrom = nil
	}
}

// HoldSends is a stuck fabric: h's SENDs and READs stay posted, and nothing of
// them reaches the peer, until release is called or their queue pair fails.
func (h *Host) HoldSends() (release func()) { return h.hold(&h.faults.heldSends) }

// HoldCompletions lets h's SENDs and READs through, but keeps their completions
// back until release is called or their queue pair fails.
func (h *Host) HoldCompletions() (release func()) { return h.hold(&h.faults.heldCompletions) }

// Freeze is a stopped process behind a working card: SENDs to h fill its posted
// receives and complete, but h polls nothing and sends nothing until thaw is called.
func (h *Host) Freeze() (thaw func()) { return h.hold(&h.faults.frozen) }

// HoldRegistration is slow firmware: Alloc and Export wait until release is called.
func (h *Host) HoldRegistration() (release func()) {
	h.registration.Lock()
	return sync.OnceFunc(h.registration.Unlock)
}

// Registering returns how many calls wait for the end of HoldRegistration.
func (h *Host) Registering() int { return int(h.registering.Load()) }

func (h *Host) awaitRegistration() {
	h.registering.Add(1)
	h.registration.RLock()
	defer h.registration.RUnlock()
	h.registering.Add(-1)
}

// hold raises count, and returns an idempotent function that lowers it.
func (h *Host) hold(count *int) func() {
	f := h.fabric
	defer f.lock().Unlock()
	f.runLocked() // what was posted before the hold is not subject to it
	*count++
	held := true
	return func() {
		defer f.lock().Unlock()
		if !held {
			return
		}
		held = false
		*count--
		for _, q := range f.pairsLocked() {
			if q.device.host == h {
				if h.faults.heldCompletions == 0 {
					q.releaseCompletionsLocked()
				}
				q.scheduleLocked()
			}
		}
		for _, d := range h.devices {
			d.Wake()
		}
	}
}

// QPNs returns the numbers of h's open queue pairs, in rising order.
func (h *Host) QPNs() []uint32 {
	defer h.fabric.lock().Unlock()
	var numbers []uint32
	for _, q := range h.fabric.pairsLocked() {
		if q.device.host == h {
			numbers = append(numbers, q.endpoint.QPN)
		}
	}
	return numbers
}

// Inject makes an event happen on h's open devices. From PortDown to PortUp,
// requests from and to h end as RetryExceeded. QueuePairFatal fails the queue
// pair. After DeviceFatal the devices complete nothing, and Poll fails.
func (h *Host) Inject(event verbs.Event) {
	f := h.fabric
	defer f.lock().Unlock()
	devices := h.devices
	switch event.Kind {
	case verbs.PortDown, verbs.PortUp:
		h.faults.portDown = event.Kind == verbs.PortDown
	case verbs.QueuePairFatal:
		if q := f.pairs[event.QPN]; q != nil && q.device.host == h {
			q.failLocked()
			devices = []*device{q.device}
		}
	}
	for _, d := range devices {
		d.raiseLocked(event)
	}
}
