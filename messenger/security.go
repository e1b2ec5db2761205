package messenger

import (
	"fmt"

	"github.com/asyncmsgr/msgr/cephx"
	"github.com/asyncmsgr/msgr/messenger/internal/handshake"
)

// An Auth is an authentication method.
type Auth string

// The authentication methods.
const (
	AuthNone  Auth = "none"  // no authentication
	AuthCephx Auth = "cephx" // a shared key from Security.Keyring
)

// A Mode is how frames are protected on the wire.
type Mode string

// The connection modes.
const (
	ModeCRC    Mode = "crc"    // checksums, which detect corruption but not tampering
	ModeSecure Mode = "secure" // AES-GCM encryption; requires cephx
)

// Security configures msgr2's own authentication and encryption. With a Keyring, the
// default is to require cephx and secure mode, both when dialling and when listening.
// Without one, frames are only checksummed, and peers are authenticated only if the stack
// does it, as package mtls does.
type Security struct {
	// Keyring holds the key of Options.Name, for dialling, and the keys of the peers that
	// may dial us. New copies the keys; use [Messenger.SetKeyring] to change them later.
	Keyring *cephx.Keyring

	// DialAuth and ListenAuth are the methods to offer when dialling and to accept when
	// listening, most preferred first. They default to [AuthCephx] with a Keyring, and
	// [AuthNone] without.
	DialAuth, ListenAuth []Auth

	// DialModes and ListenModes are the same for modes. They default to [ModeSecure] with
	// cephx, and [ModeCRC] without.
	DialModes, ListenModes []Mode

	// MonitorModes (ms_mon_client_mode), if set, replaces DialModes when dialling a Ceph
	// monitor with cephx.
	MonitorModes []Mode

	// Msgr20 restricts the Messenger to the older frame format, msgr2.0. By default it
	// prefers msgr2.1, and falls back for peers that lack it.
	Msgr20 bool

	// NoDataCRC (ms_crc_data = false) skips the checksum of a message's Data, if the peer
	// sets it too. The rest of the message is still checksummed. Ceph does not negotiate
	// this: with NoDataCRC set, we still send it every checksum, and verify none on the
	// segments that it sends.
	NoDataCRC bool
}

func (s *Security) handshaker(name string, windows bool) (*handshake.Handshaker, error) {
	methods := map[Auth]handshake.Method{AuthNone: handshake.MethodNone, AuthCephx: handshake.MethodCephx}
	modes := map[Mode]handshake.Mode{ModeCRC: handshake.ModeCRC, ModeSecure: handshake.ModeSecure}
	var err error
	config := handshake.Config{
		Entity: name, Keyring: s.Keyring, Revision0: s.Msgr20, Windows: windows, NoDataSum: s.NoDataCRC,
		ClientMethods: translate(s.DialAuth, methods, &err), ServerMethods: translate(s.ListenAuth, methods, &err),
		ClientModes: translate(s.DialModes, modes, &err), ServerModes: translate(s.ListenModes, modes, &err),
		MonitorModes: translate(s.MonitorModes, modes, &err),
	}
	if err != nil {
		return nil, err
	}
	return handshake.New(config)
}

func translate[Name ~string, Code any](names []Name, known map[Name]Code, err *error) []Code {
	var codes []Code
	for _, name := range names {
		code, ok := known[name]
		if !ok {
			*err = fmt.Errorf("unknown %T %q in Options.Security; use the constants of that type", name, name)
		}
		codes = append(codes, code)
	}
	return codes
}
