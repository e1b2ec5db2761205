package messenger

import (
	"fmt"

	"github.com/asyncmsgr/msgr/cephx"
	"github.com/asyncmsgr/msgr/messenger/internal/handshake"
)

// An Auth is a way for a dialer to prove who it is.
type Auth string

// The ways to authenticate.
const (
	AuthNone  Auth = "none"
	AuthCephx Auth = "cephx"
)

// A Mode is the protection of frames.
type Mode string

// The modes.
const (
	ModeCRC    Mode = "crc"    // checksums, which catch damage but not tampering
	ModeSecure Mode = "secure" // AES-GCM; needs cephx
)

// Security says whom a Messenger talks to. With a Keyring, both roles insist on
// cephx and secure mode unless the lists say otherwise. Without one frames
// have checksums, and only a stack such as mtls can prove who a peer is.
type Security struct {
	// Keyring has our own key for dialling, and the keys of the peers that may dial us.
	// [Messenger.SetKeyring] replaces it.
	Keyring *cephx.Keyring

	// What to offer when dialling and to allow when listening, best first.
	DialAuth, ListenAuth   []Auth
	DialModes, ListenModes []Mode

	// MonitorModes, if set, takes the place of DialModes towards a real Ceph
	// monitor under cephx, as Ceph's ms_mon_client_mode does.
	MonitorModes []Mode

	// Msgr20 offers only the older frame layout, msgr2.0. Without it that
	// layout is still spoken to peers that know no other.
	Msgr20 bool

	// NoDataCRC (ms_crc_data = false) leaves out the checksum of a message's Data,
	// if the peer asks for that too. The other parts keep theirs. Ceph cannot be
	// asked: it gets every checksum, and none of its own is checked.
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
