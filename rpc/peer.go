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

// AuthInfo is the AuthInfo of every [peer.Peer] that this package gives.
type AuthInfo struct {
	// The level is PrivacyAndIntegrity under TLS, or if this end's Security allows
	// nothing but cephx in secure mode. Otherwise it is NoSecurity.
	credentials.CommonAuthInfo

	// In a handler, Peer.Entity is the name whose key the client proved.
	// Peer.Identity is the name in its certificate. Each is empty if there was no such proof.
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
