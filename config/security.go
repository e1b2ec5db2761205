package config

import (
	"cmp"
	"fmt"
	"log/slog"
	"slices"

	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/stack/mtls"
)

// completeSecurity spells out what the messenger would make of empty lists.
func (s *settings) completeSecurity() {
	sec := &s.messenger.Security
	fallback := messenger.AuthNone
	if s.keyring != "" || s.hasOwnKey() || s.routerNeedsKey || s.insistsOnCephx() {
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

func (s *settings) usesTLS() bool { return s.tls.Cert != "" }

func (s *settings) checkTLS() error {
	t := &s.tls
	if given := []string{t.Cert, t.Key, t.CA}; slices.Contains(given, "") && (cmp.Or(given...) != "" || len(t.Names) > 0) {
		missing := []string{"ms_tls_cert", "ms_tls_key", "ms_tls_ca"}[slices.Index(given, "")]
		return fmt.Errorf("%s is not set, and TLS needs all of ms_tls_cert, ms_tls_key and ms_tls_ca", missing)
	}
	return nil
}

// loadTLS returns nil without the ms_tls_ options.
func (s *settings) loadTLS(logger *slog.Logger) (*mtls.Credentials, error) {
	if !s.usesTLS() {
		return nil, nil
	}
	files := s.tls
	files.Logger = logger
	credentials, err := mtls.FromFiles(files)
	if err != nil {
		return nil, fmt.Errorf("config: %w", err)
	}
	return credentials, nil
}
