package stream

import (
	"github.com/asyncmsgr/msgr/stack/rdma/internal/chunk"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/clock"
)

// A Snapshot is a Stream at one moment, from which reports are made without
// its driver's lock. An Instant is 0 where it does not apply.
type Snapshot struct {
	Terms
	State State
	Fault error

	PeerWindow                       int
	Held, FewestHeld, Granted, Owed  int // credits
	SendsInFlight, Requests, Offers  int
	UnreadRecords, LentChunks        int
	UnreadBytes                      int64
	BlockedIn                        Queue
	BlockedAt, LastHeard             clock.Instant
	PullDue, CompletionDue, FullFrom clock.Instant // since when an offer, a signalled request and a full window have not moved
}

// Active reports whether the Stream was Open or Lingering.
func (v *Snapshot) Active() bool { return v.State == Open || v.State == Lingering }

// Snapshot returns the present state.
func (s *Stream) Snapshot() Snapshot {
	in, out, l := &s.in, &s.out, &s.ledger
	v := Snapshot{
		Terms: s.terms, State: s.state, Fault: s.fault,
		PeerWindow: l.PeerWindow(), Held: l.Held(), FewestHeld: out.fewestCredits, Granted: l.Granted(), Owed: l.Owed(),
		SendsInFlight: out.dataInFlight, Requests: out.inFlight.len(), Offers: out.offers.len(),
		UnreadRecords: in.records.len(), LentChunks: int(s.loans.Load()), UnreadBytes: in.unreadBytes,
		BlockedIn: out.blockedIn, BlockedAt: out.blockedAt, LastHeard: s.lastHeard,
	}
	if out.offers.len() > 0 {
		v.PullDue = max(out.offers.at(0).postedAt, out.lastPulled)
	}
	if r := out.oldest(func(r *request) bool { return r.signalled }); r != nil {
		v.CompletionDue = max(r.postedAt, out.lastCompletion)
	}
	if in.recordsTaken == in.takenAtLastLook {
		v.FullFrom = in.fullSince
	}
	return v
}

// CountChunks adds the Stream's chunks to their pools' counts: those that are
// with the device or kept for it, and those that are unread. Lent ones are left out.
func (s *Stream) CountChunks(posted, unread map[*chunk.Pool]int) {
	in, w := &s.in, &s.window
	for i := range w.posted.len() {
		posted[(*w.posted.at(i)).Pool]++
	}
	for _, c := range w.empty {
		posted[c.Pool]++
	}
	posted[w.first.pool] += len(w.first.idle)
	posted[w.long.pool] += len(w.long.idle)
	for i := range in.records.len() {
		if a := in.records.at(i); !a.lent {
			unread[a.chunk.Pool]++
		} else if a.spare != nil {
			posted[a.spare.Pool]++
		}
	}
	for i := range in.pulls.len() {
		switch a := in.pulls.at(i); {
		case !s.fromPullPool(a) || a.lent:
		case i < in.pullsDone:
			unread[a.chunk.Pool]++
		default:
			posted[a.chunk.Pool]++
		}
	}
	for i := range s.out.inFlight.len() {
		if c := s.out.inFlight.at(i).chunk; c != nil {
			posted[c.Pool]++
		}
	}
}
