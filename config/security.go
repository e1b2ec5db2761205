package config

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/asyncmsgr/msgr/cephx"
	"github.com/asyncmsgr/msgr/messenger"
)

// cephKeyrings is where Ceph looks, so a cluster's ceph.conf seldom says.
const cephKeyrings = "/etc/ceph/$cluster.$name.keyring,/etc/ceph/$cluster.keyring,/etc/ceph/keyring,/etc/ceph/keyring.bin"

// completeSecurity spells out what the messenger would make of empty lists.
func (s *settings) completeSecurity() {
	sec := &s.messenger.Security
	fallback := messenger.AuthNone
	if s.keyring != "" || s.insistsOnCephx() {
		fallback = messenger.AuthCephx
	}
	complete := func(auths *[]messenger.Auth, modes *[]messenger.Mode) {
		if len(*auths) == 0 {
			*auths = []messenger.Auth{fallback}
		}
		// With both methods no list can say "secure if cephx, otherwise crc".
		if len(*modes) == 0 && len(*auths) == 1 {
			*modes = []messenger.Mode{messenger.ModeSecure}
			if (*auths)[0] == messenger.AuthNone {
				*modes = []messenger.Mode{messenger.ModeCRC}
			}
		}
	}
	complete(&sec.DialAuth, &sec.DialModes)
	complete(&sec.ListenAuth, &sec.ListenModes)
}

func (s *settings) allowsCephx() bool {
	sec := &s.messenger.Security
	return slices.Contains(sec.DialAuth, messenger.AuthCephx) || slices.Contains(sec.ListenAuth, messenger.AuthCephx)
}

func (s *settings) insistsOnCephx() bool {
	insists := func(auths []messenger.Auth) bool {
		return len(auths) > 0 && !slices.Contains(auths, messenger.AuthNone)
	}
	return insists(s.messenger.Security.DialAuth) || insists(s.messenger.Security.ListenAuth)
}

// loadKeyring returns nil if no key is needed, or if none is found and both
// roles can do without.
func (s *settings) loadKeyring() (*cephx.Keyring, error) {
	if !s.allowsCephx() {
		return nil, nil
	}
	for _, path := range strings.FieldsFunc(s.keyring, func(r rune) bool { return r == ',' || r == ';' }) {
		keyring, err := cephx.LoadKeyring(strings.TrimSpace(path))
		if !errors.Is(err, fs.ErrNotExist) {
			return keyring, err
		}
	}
	if s.insistsOnCephx() {
		return nil, fmt.Errorf("cephx is required, but no keyring is at %q: %w; set keyring, or make one with `msgrctl keygen`",
			s.keyring, fs.ErrNotExist)
	}
	return nil, nil
}
