package flow

const (
	// leastWindow leaves a sender room for a fragment at half a window.
	leastWindow = 4 * LeastCredit

	// While memory is plentiful, the start of a large message gets this much at once.
	headStart = 4 << 20

	// stretch is how many times its limit a stretched Window holds.
	stretch = 16
)

// A Window is the receiving side of one lane. It grants the peer credit, and only for
// memory that it has drawn from the Budget. Credit that is granted and not yet used is the
// "promise".
//
// The promise follows the traffic. It is about what arrived in the last Tick, so it
// doubles with each round trip of a burst, while an idle or slow peer ties up little. It
// is renewed when half is used. The promise and the messages that wait for the handler
// together stay within the limit, except that a message that has begun may finish if none
// waits ahead of it.
type Window struct {
	account Account
	limit   int

	granted, forfeited uint64 // since the session began
	promise            int    // granted, and neither used nor forfeited

	// Memory held by messages that are arriving, waiting for the handler, and being handled.
	partial, queued, handling int
	missing                   int // the cost that partial messages have yet to send

	recent, earlier int  // arrived in this Tick and the one before
	resumes         bool // the partial message has had a step in turn
	starved         bool // the Budget refused the last renewal
	stretched       bool
}

// FirstWindow returns the credit that a lane with this limit starts with.
func FirstWindow(limit int) int { return min(max(limit, leastWindow), allowance) }

// NewWindow returns a Window that has granted FirstWindow.
func NewWindow(account Account, limit int) Window {
	first := FirstWindow(limit)
	return Window{account: account, limit: max(limit, leastWindow), granted: uint64(first), promise: first}
}

// Granted returns all the credit so far.
func (w *Window) Granted() uint64 { return w.granted }

// Promise returns what the peer may send now.
func (w *Window) Promise() int { return w.promise }

// Held returns the memory of the messages that are arriving, waiting or being handled.
func (w *Window) Held() int { return w.partial + w.queued + w.handling }

// Closed reports whether the peer may be waiting for credit.
func (w *Window) Closed() bool { return w.promise < LeastCredit || w.promise < min(w.missing, Page) }

// Starved reports whether the Window is closed for want of room in the Budget.
func (w *Window) Starved() bool { return w.starved && w.Closed() }

// Arrive spends cost, which is at most the Promise, on a message that is not whole yet.
func (w *Window) Arrive(cost int) {
	w.promise -= cost
	w.partial += cost
	w.recent += cost
}

// Expect adjusts the cost that partial messages have yet to send.
func (w *Window) Expect(more int) { w.missing += more }

// Complete says that a message of this cost is whole, and waits.
func (w *Window) Complete(cost int) {
	w.partial -= cost
	w.queued += cost
	w.resumes = w.resumes && w.missing > 0
}

// Begin says that a message that waited is being handled.
func (w *Window) Begin(cost int) { w.queued, w.handling = w.queued-cost, cost }

// End says that the handler has returned.
func (w *Window) End() { w.handling = 0 }

// Drop frees a message that waited.
func (w *Window) Drop(cost int) { w.queued -= cost }

// Forfeit takes the peer's count of credit that it will not use, and reports
// whether that has risen. ok is false if it is more than the peer had.
func (w *Window) Forfeit(total uint64) (risen, ok bool) {
	if total <= w.forfeited {
		return false, true
	}
	if total-w.forfeited > uint64(w.promise) {
		return false, false
	}
	w.promise -= int(total - w.forfeited)
	w.forfeited = total
	return true, true
}

// SetDepth takes the depth of the peer's Gate. Renew must follow.
func (w *Window) SetDepth(depth uint8) { w.account.setDepth(depth) }

// Stretch lets the Window hold several times its limit, or ends that.
func (w *Window) Stretch(on bool) { w.stretched = on }

// Tick starts a new period for measuring the traffic. told is false for a peer without
// windows: it never learns of its credit, so unused credit is simply taken back.
func (w *Window) Tick(told bool) {
	w.recent, w.earlier = 0, w.recent
	if !told && w.partial == 0 {
		w.promise = min(w.promise, w.ahead())
	}
	w.account.trimExactly(w.Held() + w.promise)
}

// ahead is the promise that the traffic calls for.
func (w *Window) ahead() int { return min(max(w.recent, w.earlier, allowance), w.limit) }

// Due reports whether Renew may have anything to do.
func (w *Window) Due() bool {
	return w.promise < w.ahead()/2 || w.account.pending != nil || w.account.hasSurplus(w.Held()+w.promise)
}

// Renew promises more if that is due, and reports whether it did.
func (w *Window) Renew() bool {
	if w.promise >= w.ahead()/2 && w.account.pending == nil {
		w.account.trim(w.Held() + w.promise)
		return false
	}
	want := w.afford(w.wanted())
	more := want - w.promise
	if more > 0 {
		w.granted, w.promise = w.granted+uint64(more), want
	}
	w.account.trim(w.Held() + w.promise)
	return more > 0
}

// wanted returns the promise that the Window's own limit allows.
func (w *Window) wanted() int {
	ahead, limit := w.ahead(), w.limit
	if w.stretched {
		limit *= stretch
	}
	want := min(ahead, limit-w.queued-w.partial)
	if w.queued == 0 {
		return max(want, min(ahead, w.missing+LeastCredit))
	}
	if want-w.promise < ahead/4 {
		return w.promise // an update for each message would cost more than the message
	}
	return want
}

// afford tries to draw memory for a promise of want, and returns the promise that it could
// cover. It tries spare memory first, and queues a claim only if a partial message could
// not otherwise go on.
func (w *Window) afford(want int) int {
	a, held := &w.account, w.Held()
	if w.missing == 0 {
		a.withdraw()
	}
	if a.pending != nil {
		if !a.collect() {
			return w.promise
		}
		w.starved, w.resumes = false, true
		return a.covered() - held
	}
	a.yield(held + w.promise)
	w.starved = false
	if want <= w.promise {
		return want
	}
	if generous := min(w.missing+allowance, headStart, w.limit); w.queued == 0 && generous > want && a.extendIfPlenty(held+generous) {
		return generous
	}
	if a.extend(held+want, held+max(want, w.missing)) {
		return want
	}
	want = min(want, max(allowance-held, w.promise))
	a.trimExactly(held + want)
	// A Window with other messages asks again as those are handled.
	if rest := w.missing + LeastCredit; w.missing > 0 && held == w.partial && want < max(w.missing, LeastCredit) {
		if step := min(w.ahead(), rest); step <= want || a.claim(held+step, held+rest, w.resumes) {
			w.resumes = w.resumes || step > want
			return max(step, want)
		}
	}
	w.starved = true
	return want
}

// Close withdraws the promise, and frees the partial messages. Queued messages stay
// charged until they are handled and Settle is called.
func (w *Window) Close() {
	w.promise, w.partial, w.missing = 0, 0, 0
	w.account.withdraw()
}

// Settle is Renew for a Window that was closed.
func (w *Window) Settle() { w.account.trimExactly(w.Held()) }
