// Package credit does one end's accounting for flow control between two queue pairs.
// It does no I/O and reads no clock, so tests can explore all of its states.
//
// A credit is one posted receive, and a record is one SEND. Each data record spends a
// credit. The receiver returns the credit, in the header of any record that it sends,
// after the application has read the data and the receive has been posted again.
// Control records carry only credits and probes. They have a small window of their
// own, so they can be sent even when the data window is full.
//
// An elastic window starts with a few short receives, and the receiver resizes it. It
// grows by posting more. A posted receive cannot be withdrawn, so to shrink, the
// receiver asks the sender to spend its credits on empty filler records, and does not
// post those receives again.
package credit

import (
	"cmp"
	"errors"
	"fmt"
)

const (
	// ControlWindow is the number of receives reserved for control records.
	//
	// Returning a control credit may itself need a control record, whose credit must
	// then be returned too. Two rules keep that stable. A single owed control credit
	// never triggers a record, or two idle ends would exchange them forever. And the
	// last control credit is spent only on a record that returns some, or both ends
	// could run out. Three is the smallest window that allows both rules.
	ControlWindow = 3

	// ExtraReceives are posted beside the window: for control records and the FIN.
	ExtraReceives = ControlWindow + 1

	// RestWindow is the size of an elastic window at the start, and when idle.
	RestWindow = 8
)

// A Grant is what every record carries beside its payload.
type Grant struct {
	Data, Control int // credits returned
	Window        int // the new size of an elastic window, or 0
	Flags         Flags
}

// Flags are a Grant's requests and notices. All but Probe are for elastic windows.
type Flags uint16

// The flags, spaced as they lie on the wire.
const (
	Probe   Flags = 1 << 0  // asks for any record in answer
	Short   Flags = 1 << 1  // some of the receives posted since the last record are short
	Starved Flags = 1 << 5  // the record spends the writer's last credit
	Reclaim Flags = 1 << 14 // asks for fillers
)

// A Ledger counts the credits of one end. Each credit that this end grants cycles
// through four states: granted (the peer may spend it), unread (its record has
// arrived), taken (the record has been read), and owed (the receive is posted again,
// but the peer has not been told).
type Ledger struct {
	limit, limitMark int // the agreed window, and the mark at that size
	elastic          bool

	peerWindow  int
	held        int // records that we may send
	controlHeld int
	shortAhead  int // how many of our next SENDs may land in short receives

	window, mark int
	granted      int // the peer's to spend, as far as we have seen
	unread       int
	taken        int // read, but the receive is not yet posted again
	owed         int // done with, and not yet returned
	resized      int // what window has gained, or lost, since the peer was told
	controlOwed  int

	flags     Flags // for the next record
	urgent    bool  // what is taken or owed includes an offer, whose sender waits
	answer    bool  // the peer probed
	nudge     bool
	reclaimed bool // the peer asked for fillers
}

// New returns the Ledger of a fresh connection with a fixed window. Once mark
// credits are owed, they are returned even if there is no data to carry them.
func New(window, mark int) Ledger {
	return Ledger{
		limit: window, limitMark: mark, window: window, mark: mark,
		peerWindow: window, held: window, granted: window, controlHeld: ControlWindow,
	}
}

// NewElastic is New for windows that start with rest short receives, and may grow to limit.
func NewElastic(rest, limit, mark int) Ledger {
	l := New(rest, Scale(mark, limit, rest))
	l.limit, l.limitMark, l.elastic, l.shortAhead = limit, mark, true, rest+ExtraReceives
	return l
}

// Scale converts a setting chosen for a window of configured credits to one of agreed credits.
func Scale(setting, configured, agreed int) int {
	return max(setting*agreed/configured, 1)
}

// Held returns how many data records may be sent now.
func (l *Ledger) Held() int { return l.held }

// PeerWindow returns how many data records the peer has receives for, used or not.
func (l *Ledger) PeerWindow() int { return l.peerWindow }

// Window returns the same for this end.
func (l *Ledger) Window() int { return l.window }

// Granted returns how many more data records the peer may deliver.
func (l *Ledger) Granted() int { return l.granted }

// Owed returns the credits that reading has earned and that are not yet returned.
func (l *Ledger) Owed() int { return l.taken + l.owed }

// NextIsShort reports whether the next record must fit a short receive.
func (l *Ledger) NextIsShort() bool { return l.shortAhead > 0 }

// Next returns the Grant of the next control record or filler.
func (l *Ledger) Next() Grant {
	g := Grant{Data: l.owed, Control: l.controlOwed, Flags: l.flags}
	if l.resized != 0 {
		g.Window = l.window
	}
	return g
}

// NextData returns the Grant of the next data record.
func (l *Ledger) NextData() Grant {
	g := l.Next()
	if l.held == 1 && l.elastic {
		g.Flags |= Starved
	}
	return g
}

// SentData spends a credit, which must be held, on a data record or filler.
func (l *Ledger) SentData() {
	l.held--
	l.sent()
}

// SentControl spends a control credit.
func (l *Ledger) SentControl() {
	l.controlHeld--
	l.nudge = false
	l.sent()
}

func (l *Ledger) sent() {
	l.granted += l.owed + l.resized
	l.owed, l.resized, l.controlOwed, l.flags = 0, 0, 0, 0
	l.shortAhead = max(l.shortAhead-1, 0)
	l.urgent = l.urgent && l.taken > 0
	l.answer = false
}

// Settled is the fast-path check that no repost, control record or filler is due. It
// may return false even though none is.
func (l *Ledger) Settled() bool {
	return l.taken+l.owed < l.mark && l.controlOwed <= 1 && l.resized == 0 && l.flags&^Short == 0 &&
		!l.urgent && !l.answer && !l.nudge && !l.reclaimed
}

// ControlDue reports whether a control record should, and may, be sent now.
func (l *Ledger) ControlDue() bool {
	wanted := l.owed >= l.mark || l.urgent && l.taken == 0 || l.controlOwed > 1 ||
		l.answer || l.nudge || l.resized > 0 || l.flags&(Probe|Reclaim) != 0
	return wanted && (l.controlHeld > 1 || l.controlHeld == 1 && l.controlOwed > 0)
}

// TakeFillers returns how many fillers to send now, and clears the peer's request. It
// returns 0 while any record is outstanding: credits return in order, so a filler's
// credit would be stuck behind an unread record.
func (l *Ledger) TakeFillers() int {
	asked := l.reclaimed
	l.reclaimed = false
	if !asked || l.held < l.peerWindow {
		return 0
	}
	return l.held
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

// ReceiveFiller enters a filler, which counts as taken at once.
func (l *Ledger) ReceiveFiller(g Grant) error {
	if !l.elastic || l.unread > 0 {
		return errors.New("a filler out of turn")
	}
	if err := l.ReceiveData(g); err != nil {
		return err
	}
	l.Take(false)
	return nil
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
	window := cmp.Or(g.Window, l.peerWindow)
	gained := g.Data + window - l.peerWindow
	switch {
	case l.held+g.Data > l.peerWindow || l.controlHeld+g.Control > ControlWindow:
		return fmt.Errorf("a return of %d credits and %d control credits, of which only %d and %d were spent",
			g.Data, g.Control, l.peerWindow-l.held, ControlWindow-l.controlHeld)
	case !l.elastic && (g.Window != 0 || g.Flags&^Probe != 0):
		return errors.New("a record for an elastic window, which was not agreed")
	case window > l.limit || gained < 0:
		return fmt.Errorf("a window of %d after one of %d, with %d credits returned and a limit of %d", window, l.peerWindow, g.Data, l.limit)
	}
	l.peerWindow = window
	l.held += gained
	l.controlHeld += g.Control
	if g.Flags&Short != 0 {
		// The peer does not say which receives are short, so assume that all those now
		// posted may be.
		l.shortAhead = l.held + l.controlHeld + 1
	}
	l.answer = l.answer || g.Flags&Probe != 0
	l.reclaimed = l.reclaimed || g.Flags&Reclaim != 0
	return nil
}

// Take notes that the reader is done with the oldest unread record.
// An urgent credit is returned without waiting for the mark.
func (l *Ledger) Take(urgent bool) {
	l.unread--
	l.taken++
	l.urgent = l.urgent || urgent
}

// Taken returns how many receives of taken records are not yet posted again.
func (l *Ledger) Taken() int { return l.taken }

// RepostDue reports whether the receives of taken records can wait no longer.
func (l *Ledger) RepostDue() bool {
	return l.taken > 0 && (l.urgent || l.taken+l.owed >= l.mark)
}

// Reposted notes that every taken record's receive is posted again, give or take
// change, by which the window is resized. short says that some of them are short.
func (l *Ledger) Reposted(change int, short bool) {
	l.owed += l.taken
	l.taken = 0
	if short {
		l.flags |= Short
	}
	if change != 0 {
		l.window += change
		l.resized += change
		l.mark = Scale(l.limitMark, l.limit, l.window)
	}
}

// Ask makes the next record carry Probe or Reclaim, and makes one due.
func (l *Ledger) Ask(request Flags) { l.flags |= request }

// Nudge makes a control record due.
func (l *Ledger) Nudge() { l.nudge = true }
