package inbox

import "github.com/asyncmsgr/msgr/messenger/internal/flow"

// A Bill charges one frame from a peer without windows. Such a peer never learns of its
// credit, so our reader spends the credit on its behalf, and pauses while there is none.
// The zero Bill is for no frame.
type Bill struct {
	lane        flow.Lane
	total, paid int
}

// Open reports whether the Bill is for a frame.
func (bill *Bill) Open() bool { return bill.total != 0 }

// Charge pays for the first upTo bytes of a message of this size, and opens bill first if
// need be. It reports false if the window ran out, and it must be called again.
func (b *Inbox) Charge(bill *Bill, l flow.Lane, size, upTo int) bool {
	w := &b.windows[l]
	if !bill.Open() {
		*bill = Bill{lane: l, total: size + flow.Overhead}
		w.Expect(bill.total)
	}
	for due := min(upTo, size) + flow.Overhead; bill.paid < due; {
		if w.Promise() == 0 && !w.Renew() {
			return false
		}
		n := min(w.Promise(), due-bill.paid)
		w.Arrive(n)
		w.Expect(-n)
		bill.paid += n
	}
	return true
}

// Payable reports whether Charge would get further with bill.
func (b *Inbox) Payable(bill *Bill) bool { return b.windows[bill.lane].Promise() > 0 }

// AddPaid is Add for a message whose Bill is paid in full.
func (b *Inbox) AddPaid(bill *Bill) {
	b.windows[bill.lane].Complete(bill.total)
	b.Messages++
	*bill = Bill{}
}

// Refund ends the Bill of a frame that is not taken.
func (b *Inbox) Refund(bill *Bill) {
	if w := &b.windows[bill.lane]; bill.Open() && !b.closed {
		w.Expect(bill.paid - bill.total)
		w.Complete(bill.paid)
		w.Drop(bill.paid)
	}
	*bill = Bill{}
}
