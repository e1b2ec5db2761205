// Package session holds the rules by which a listener answers a peer that starts or
// resumes a lossless session. Cookies identify the session, and sequence numbers tell a
// stale socket from a new one. The rules work on a [State] alone, with no sockets or
// clock. Package connect applies them.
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
	PeerGlobalSeq              uint64 // orders the sockets of one run of the peer
}

// OursWins resolves simultaneous dials: the one from the lower address wins.
func OursWins(local, remote denc.Addr) bool { return local.Compare(remote) < 0 }

// AnswerReconnect returns the tag that answers r, and the number that goes
// with it. Only TagSessionReconnectOK changes s.
func (s *State) AnswerReconnect(r *msgr2.Reconnect, received uint64, redialing bool) (msgr2.Tag, uint64) {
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
	return msgr2.TagSessionReconnectOK, received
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

// JudgeIdent changes s only if the verdict is Repeated. used says that the
// session has carried a message, and older that id came on a socket which was
// accepted before the session got its latest one.
//
// Only such a socket can be stale. On a newer one, a low number means that the
// peer restarted with its clock behind.
func (s *State) JudgeIdent(id *msgr2.Ident, used, older bool) Verdict {
	sameRun := id.Addr.Nonce == s.Remote.Nonce
	switch {
	case older && sameRun && s.PeerGlobalSeq > id.GlobalSeq:
		return Stale
	case !sameRun || id.Cookie != s.ClientCookie || used:
		return Restarted
	}
	s.PeerGlobalSeq = id.GlobalSeq
	return Repeated
}
