// Package handshake opens a msgr2 socket, as dialer or listener. The two ends exchange
// banners and HELLOs, agree on a method and a mode, and authenticate. Each then signs a
// transcript of all that, so tampering with the negotiation is detected.
//
// A [Handshaker] holds one Messenger's keys and tickets. The caller sets deadlines, closes
// the socket on failure, and continues with IDENT on success.
package handshake

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"

	"github.com/asyncmsgr/msgr/cephx"
	"github.com/asyncmsgr/msgr/internal/auth"
	"github.com/asyncmsgr/msgr/internal/denc"
	"github.com/asyncmsgr/msgr/internal/keyset"
	"github.com/asyncmsgr/msgr/stack"
)

// A Method is a way to authenticate.
type Method uint32

// The methods, as numbered on the wire.
const (
	MethodNone  Method = 1
	MethodCephx Method = 2
)

func (m Method) String() string {
	switch m {
	case MethodNone:
		return "none"
	case MethodCephx:
		return "cephx"
	}
	return fmt.Sprintf("method %d", uint32(m))
}

// A Mode is the protection of frames after authentication.
type Mode uint32

// The modes, as numbered on the wire.
const (
	ModeCRC    Mode = 1
	ModeSecure Mode = 2
)

func (m Mode) String() string {
	switch m {
	case ModeCRC:
		return "crc"
	case ModeSecure:
		return "secure"
	}
	return fmt.Sprintf("mode %d", uint32(m))
}

// Config is who we are and what we accept. Lists are in order of preference.
// With a Keyring the only default method is cephx, and without one, none.
// The only default mode is secure for cephx, and crc for none.
type Config struct {
	Type    uint8  // as HELLO gives it; by default that of Entity
	Entity  string // whose key we dial with; by default TYPE.admin
	Keyring *cephx.Keyring

	ClientMethods, ServerMethods []Method
	ClientModes, ServerModes     []Mode
	MonitorModes                 []Mode // if set, for cephx to a Ceph monitor

	Revision0 bool // offer only msgr2.0
	Windows   bool // offer windows
	NoDataSum bool // ms_crc_data = false
}

// A Handshaker shakes hands for one messenger. It is safe for concurrent use.
type Handshaker struct {
	ownType        uint8
	name           denc.Entity
	keys           atomic.Pointer[keyset.Set] // to nil without a keyring
	client, server offers
	monitorModes   []Mode
	supported      uint64 // banner bits

	// A Ceph monitor grants the wallet's global id. Other messengers cannot,
	// and are told ownID; what they grant is never kept.
	wallet auth.Wallet
	ownID  uint64

	run uint64 // tells this process from another that claims its address; never 0

	decoy auth.Key // stands in for the key of an unknown entity

	// Damage reports a malformed pending key in the initial keyring, which is ignored.
	Damage error

	memory stack.Pool // for frames
}

// New checks c, and copies the keys that its Keyring has now.
func New(c Config) (*Handshaker, error) {
	name, err := denc.ParseEntity(cmp.Or(c.Entity, denc.TypeName(cmp.Or(c.Type, denc.TypeClient))+".admin"))
	if err != nil {
		return nil, err
	}
	h := &Handshaker{ownType: cmp.Or(c.Type, name.Type), name: name, supported: featureExtended, ownID: newGlobalID(), run: rand.Uint64() | 1}
	h.keys.Store(new(keyset.Set))
	h.monitorModes = slices.Clone(c.MonitorModes)
	if !c.Revision0 {
		h.supported |= featureRevision1
	}
	if c.Windows {
		h.supported |= featureWindows
	}
	if c.NoDataSum {
		h.supported |= featureNoDataSum
	}
	if h.client, err = newOffers(c.ClientMethods, c.ClientModes, c.Keyring != nil); err != nil {
		return nil, fmt.Errorf("authentication when dialling: %w", err)
	}
	if h.server, err = newOffers(c.ServerMethods, c.ServerModes, c.Keyring != nil); err != nil {
		return nil, fmt.Errorf("authentication when listening: %w", err)
	}
	if c.Keyring == nil {
		return h, nil
	}
	if !mayActAs(name, h.ownType) {
		return nil, fmt.Errorf("a messenger of type %s cannot authenticate as %q; use an entity of that type", denc.TypeName(h.ownType), name)
	}
	keys, damage := keyset.Of(c.Keyring)
	h.keys.Store(&keys)
	h.Damage = damage
	h.decoy, err = auth.NewKey(auth.TypeAES256K)
	return h, err
}

// AdmitsAnyone reports whether Accept lets a peer in without a key.
func (h *Handshaker) AdmitsAnyone() bool { return h.server.modesFor(MethodNone) != nil }

// mayActAs keeps a client's key from claiming a daemon's policy. Any key may act
// as a client, as it does under `ceph --name`.
func mayActAs(name denc.Entity, helloType uint8) bool {
	return helloType == name.Type || helloType == denc.TypeClient
}

// newGlobalID only tells runs apart; nothing trusts it.
func newGlobalID() uint64 { return uint64(rand.Uint32()) + 1 }

// An offer is a method and the modes that may go with it.
type offer struct {
	method Method
	modes  []Mode
}

type offers []offer

// newOffers leaves out a method that cannot work, so long as another can.
func newOffers(methods []Method, modes []Mode, haveKeyring bool) (offers, error) {
	for _, mode := range modes {
		if mode != ModeCRC && mode != ModeSecure {
			return nil, fmt.Errorf("%v is neither crc nor secure", mode)
		}
	}
	if len(methods) == 0 {
		methods = []Method{MethodNone}
		if haveKeyring {
			methods = []Method{MethodCephx}
		}
	}
	var usable offers
	var obstacle error
	for _, method := range methods {
		switch {
		case usable.modesFor(method) != nil: // listed twice
		case method == MethodNone && len(modes) > 0 && !slices.Contains(modes, ModeCRC):
			obstacle = fmt.Errorf("secure mode needs cephx; give a keyring and allow cephx, or allow mode %v", ModeCRC)
		case method == MethodNone:
			usable = append(usable, offer{method, []Mode{ModeCRC}})
		case method != MethodCephx:
			return nil, fmt.Errorf("%v is neither none nor cephx", method)
		case !haveKeyring:
			obstacle = fmt.Errorf("%v needs a keyring; make one with `msgrctl keygen`", method)
		case len(modes) == 0:
			usable = append(usable, offer{method, []Mode{ModeSecure}})
		default:
			usable = append(usable, offer{method, slices.Clone(modes)})
		}
	}
	if len(usable) == 0 {
		return nil, obstacle
	}
	return usable, nil
}

func (o offers) modesFor(method Method) []Mode {
	for _, offer := range o {
		if offer.method == method {
			return offer.modes
		}
	}
	return nil
}

func (o offers) methods() []Method {
	methods := make([]Method, len(o))
	for i, offer := range o {
		methods[i] = offer.method
	}
	return methods
}
