package rpc

import (
	"cmp"
	"net"
	"slices"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"

	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/stack"
)

// AuthInfo describes how a connection is authenticated. It is the dynamic type of
// [peer.Peer].AuthInfo, both from [peer.FromContext] and from the grpc.Peer call option.
type AuthInfo struct {
	// SecurityLevel is PrivacyAndIntegrity over TLS, or if this end's Security allows only
	// cephx in secure mode. Otherwise it is NoSecurity.
	credentials.CommonAuthInfo

	// Peer is the other end. In a handler, Peer.Entity is the client's cephx name, and
	// Peer.Identity is the name in its certificate. Each is empty unless it was verified.
	Peer messenger.Peer
}

// AuthType returns "msgr".
func (AuthInfo) AuthType() string { return "msgr" }

func securityLevel(o *messenger.Options, auths []messenger.Auth, modes []messenger.Mode) credentials.SecurityLevel {
	if s, ok := o.Stack.(stack.SecureStack); ok && s.Secure() {
		return credentials.PrivacyAndIntegrity
	}
	if o.Security.Keyring == nil || slices.Contains(auths, messenger.AuthNone) || slices.Contains(modes, messenger.ModeCRC) {
		return credentials.NoSecurity
	}
	return credentials.PrivacyAndIntegrity
}

// newPeer never leaves LocalAddr nil, since code written for gRPC does not expect that.
func newPeer(c *messenger.Conn, local net.Addr, level credentials.SecurityLevel) *peer.Peer {
	return &peer.Peer{
		Addr: c.RemoteAddr(), LocalAddr: cmp.Or[net.Addr](local, new(net.TCPAddr)),
		AuthInfo: AuthInfo{credentials.CommonAuthInfo{SecurityLevel: level}, c.Peer()},
	}
}
