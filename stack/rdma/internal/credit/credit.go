// Package credit is one end's side of the flow control between two queue pairs.
// It does no I/O and reads no clock, so that tests can explore all its states.
//
// A credit is one posted receive. Data records spend the window's credits.
// Control records, which carry only credits and probes, have a small window of
// their own, so that they flow however full the data window is.
package credit

import "fmt"

// ControlWindow is the number of receives kept for control records.
//
// Returning a control credit can take a control record, which then owes one in
// turn. So a lone one is never returned by itself, or two idle ends would never
// stop; and the last one is spent only on a record that returns some, or both
// ends could run dry. Three is the least that leaves room for both rules.
const ControlWindow = 3

// A Grant is what every record carries beside its payload.
type Grant struct {
	Data, Control int  // credits returned
	Probe         bool // asks for any record in answer
}

// A Ledger counts the credits of one end. Each credit that this end grants goes
// round: granted, unread, taken, owed, and granted again.
type Ledger struct {
	window, mark int

	held    int // records that we may send
	granted int // the peer's to spend, as far as we have seen
	unread  int
	taken   int // read, but the receive is not yet posted again
	owed    int // posted again, and not yet returned

	controlHeld, controlOwed int

	urgent bool // what is taken or owed includes an offer, whose sender waits
	answer bool // the peer probed
	probe  bool
	nudge  bool
}

// New returns the Ledger of a fresh connection. Once mark credits are owed,
// they are returned even if there is no data to carry them.
func New(window, mark int) Ledger {
	return Ledger{window: window, mark: mark, held: window, granted: window, controlHeld: ControlWindow}
}

// Scale carries a setting made for one window over to the agreed one.
func Scale(setting, configured, agreed int) int {
	return max(setting*agreed/configured, 1)
}

// Held returns how many data records may be sent now.
func (l *Ledger) Held() int { return l.held }

// Granted returns how many more data records the peer may deliver.
func (l *Ledger) Granted() int { return l.granted }

// Owed returns the credits that reading has earned and that are not yet returned.
func (l *Ledger) Owed() int { return l.taken + l.owed }

// SendData spends a credit, which must be held, and returns the record's Grant.
func (l *Ledger) SendData() Grant {
	l.held--
	return l.grant()
}

// ControlDue reports whether a control record should, and may, be sent now.
func (l *Ledger) ControlDue() bool {
	wanted := l.owed >= l.mark || l.urgent && l.taken == 0 || l.controlOwed > 1 || l.answer || l.probe || l.nudge
	return wanted && (l.controlHeld > 1 || l.controlHeld == 1 && l.controlOwed > 0)
}

// SendControl spends a control credit and returns the record's Grant.
func (l *Ledger) SendControl() Grant {
	l.controlHeld--
	l.nudge = false
	return l.grant()
}

func (l *Ledger) grant() Grant {
	g := Grant{Data: l.owed, Control: l.controlOwed, Probe: l.probe}
	l.granted += l.owed
	l.owed, l.controlOwed = 0, 0
	l.urgent = l.urgent && l.taken > 0
	l.answer, l.probe = false, false
	return g
}

// ReceiveData enters a data record. An error means that the peer broke the rules.
func (l *Ledger) ReceiveData(g Grant) error {
	if l.granted == 0 {
		return fmt.Errorf("a record beyond the window of %d", l.window)
	}
	l.granted--
	l.unread++
	return l.collect(g)
}

// ReceiveControl enters a control record, whose receive the caller posts again
// before it next sends.
func (l *Ledger) ReceiveControl(g Grant) error {
	if l.controlOwed == ControlWindow {
		return fmt.Errorf("a control record beyond their window of %d", ControlWindow)
	}
	l.controlOwed++
	return l.collect(g)
}

func (l *Ledger) collect(g Grant) error {
	if l.held+g.Data > l.window || l.controlHeld+g.Control > ControlWindow {
		return fmt.Errorf("a return of %d credits and %d control credits, of which only %d and %d were spent",
			g.Data, g.Control, l.window-l.held, ControlWindow-l.controlHeld)
	}
	l.held += g.Data
	l.controlHeld += g.Control
	l.answer = l.answer || g.Probe
	return nil
}

// Take notes that the reader is done with the oldest unread record.
// An urgent credit is returned without waiting for the mark.
func (l *Ledger) Take(urgent bool) {
	l.unread--
	l.taken++
	l.urgent = l.urgent || urgent
}

// RepostDue reports whether the receives of taken records can wait no longer.
func (l *Ledger) RepostDue() bool {
	return l.taken > 0 && (l.urgent || l.taken+l.owed >= l.mark)
}

// Reposted notes that every taken record's receive is posted again.
func (l *Ledger) Reposted() {
	l.owed += l.taken
	l.taken = 0
}

// Probe makes the next record ask for an answer, and makes one due.
func (l *Ledger) Probe() { l.probe = true }

// Nudge makes a control record due.
func (l *Ledger) Nudge() { l.nudge = true }
