// Package session holds the rules of a lossless session: what is kept for
// replay, and how a listener answers a peer that starts or resumes one. It has
// no sockets and no clock.
package session

import (
	"github.com/asyncmsgr/msgr/internal/denc"
	"github.com/asyncmsgr/msgr/messenger/internal/msgr2"
)

// A State is one end's record of a session.
type State struct {
	Local, Remote              denc.Addr // as first agreed; the other end has them swapped
	ClientCookie, ServerCookie uint64
	ConnectSeq                 uint64 // rises with each attempt to resume
	PeerGlobalSeq              uint64 // orders the peer's sockets, so that a late one is known

	Sent, Acked, Received uint64 // the last message of each kind
}

// Accept records a message, and reports whether it is new. Ceph leaves gaps
// where it withdraws a message, so a gap is no error.
func (s *State) Accept(seq uint64) bool {
	if seq <= s.Received {
		return false
	}
	s.Received = seq
	return true
}

// Ack records that the peer has all up to seq, and returns how many messages that frees.
func (s *State) Ack(seq uint64) int {
	seq = min(seq, s.Sent)
	if seq <= s.Acked {
		return 0
	}
	freed := seq - s.Acked
	s.Acked = seq
	return int(freed)
}

// OursWins settles simultaneous dials: that of the lower address stands.
func OursWins(local, remote denc.Addr) bool { return local.Compare(remote) < 0 }

// AnswerReconnect returns the tag that answers r, and the number that goes
// with it. Only TagSessionReconnectOK changes s.
func (s *State) AnswerReconnect(r *msgr2.Reconnect, redialing bool) (msgr2.Tag, uint64) {
	switch {
	case r.ClientCookie != s.ClientCookie || r.ServerCookie != s.ServerCookie:
		return msgr2.TagSessionReset, 0
	case s.PeerGlobalSeq > r.GlobalSeq:
		return msgr2.TagSessionRetryGlobal, s.PeerGlobalSeq
	case s.ConnectSeq > r.ConnectSeq:
		return msgr2.TagSessionRetry, s.ConnectSeq
	case s.ConnectSeq == r.ConnectSeq && redialing && OursWins(s.Local, s.Remote):
		return msgr2.TagWait, 0
	}
	s.PeerGlobalSeq, s.ConnectSeq = r.GlobalSeq, r.ConnectSeq
	return msgr2.TagSessionReconnectOK, s.Received
}

// A Verdict says what a CLIENT_IDENT means for a session with the same peer.
type Verdict int

const (
	// Stale means that the socket is older than the session's: close it.
	Stale Verdict = iota
	// Repeated means that the dialer missed our SERVER_IDENT: send it again.
	Repeated
	// Restarted means that the peer has lost the session: end it, and start anew.
	Restarted
)

// JudgeIdent changes s only if the verdict is Repeated.
func (s *State) JudgeIdent(id *msgr2.Ident) Verdict {
	sameRun := id.Addr.Nonce == s.Remote.Nonce
	switch {
	case sameRun && s.PeerGlobalSeq > id.GlobalSeq:
		return Stale
	case !sameRun || id.Cookie != s.ClientCookie || s.Received > 0 || s.Acked > 0:
		return Restarted
	}
	s.PeerGlobalSeq = id.GlobalSeq
	return Repeated
}
