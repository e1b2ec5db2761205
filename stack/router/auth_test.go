package router_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/asyncmsgr/msgr/cephx"
	"github.com/asyncmsgr/msgr/internal/test/testca"
	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/mtls"
	"github.com/asyncmsgr/msgr/stack/router"
	"github.com/asyncmsgr/msgr/stack/stacktest"
)

func keyring(t testing.TB, entities ...string) *cephx.Keyring {
	keys := new(cephx.Keyring)
	for _, entity := range entities {
		must(t, keys.Generate(entity, cephx.AES256K))
	}
	return keys
}

func (s *site) showing(c router.Credentials) *router.Stack {
	source := s.source(clientIP)
	must(s, source.SetCredentials(c))
	return source
}

func (s *site) wantUntrusted(c router.Credentials, text string) {
	s.Helper()
	before := s.counter("refused_untrusted")
	_, err := s.showing(c).Dial(s.Context(), serverAddr)
	if wantText(s, err, text); !errors.Is(err, stack.ErrUntrusted) {
		s.Errorf("got %v, want ErrUntrusted", err)
	}
	s.want("refused_untrusted", before+1)
}

func TestRouterRequiresAKey(t *testing.T) {
	var log bytes.Buffer
	keys := keyring(t, "client.admin", "client.bob")
	inSite(t, router.Options{Keyring: keys, Logger: slog.New(slog.NewTextHandler(&log, nil))}, func(s *site) {
		s.wantUntrusted(router.Credentials{}, "requires a key; set keyring")
		s.wantUntrusted(router.Credentials{Keyring: keys, Name: "client.eve"}, `none for "client.eve"`)
		s.wantUntrusted(router.Credentials{Keyring: keyring(s, "client.admin")}, "has another key")
		s.wantUntrusted(router.Credentials{Keyring: keyring(s, "client.eve"), Name: "client.eve"}, "has another key")
		s.want("streams_opened", 0)
		s.wantProgress(s.showing(router.Credentials{Keyring: keys}))
	})
	wantText(t, &log, "did not show a key")
}

func TestReloadEndsOnlyTheStreamsOfARemovedEntity(t *testing.T) {
	keys := keyring(t, "client.admin", "client.bob")
	inSite(t, router.Options{Keyring: keys}, func(s *site) {
		stays, staysFar := s.connect(s.showing(router.Credentials{Keyring: keys}))
		ends, _ := s.connect(s.showing(router.Credentials{Keyring: keys, Name: "client.bob"}))
		wantText(s, s.router.SetKeyring(new(cephx.Keyring)), "no keys")

		must(s, keys.GeneratePending("client.admin", cephx.AES))
		pending, _ := keys.PendingKey("client.admin")
		var next cephx.Keyring
		must(s, next.Add("client.admin", pending))
		must(s, s.router.SetKeyring(&next))
		if _, err := ends.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
			s.Errorf("the removed entity's stream: got %v, want EOF", err)
		}
		push(stays, 10)
		pull(s, staysFar, 10)
		s.wantProgress(s.showing(router.Credentials{Keyring: keys})) // by its pending key
	})
}

func TestRouterRequiresACertificate(t *testing.T) {
	var ca *testca.CA
	var options router.Options
	synctest.Test(t, func(*testing.T) { // for the bubble's date
		ca = testca.New()
		options = router.Options{TLS: ca.Credentials(t.TempDir(), routerIP), Keyring: keyring(t, "client.admin")}
	})
	inSite(t, options, func(s *site) {
		files, stranger := ca.Issue(s.TempDir(), "app.test"), testca.New().Issue(s.TempDir(), "app.test")
		stranger.CA = files.CA
		good, err := mtls.FromFiles(files)
		must(s, err)
		unknown, err := mtls.FromFiles(stranger)
		must(s, err)

		s.wantUntrusted(router.Credentials{Keyring: options.Keyring}, "requires a certificate")
		s.wantUntrusted(router.Credentials{Keyring: options.Keyring, TLS: unknown}, "unknown certificate authority")
		s.wantUntrusted(router.Credentials{TLS: good}, "requires a key")
		source := s.showing(router.Credentials{Keyring: options.Keyring, TLS: good})
		s.wantProgress(source)
		if near, _ := s.connect(source); near.Status().Identity != "" {
			s.Errorf("the router's identity, %s, passes for the destination's", near.Status().Identity)
		}
	})
}

func TestSuiteThroughARouterWithTLS(t *testing.T) {
	if testing.Short() {
		t.Skip("the router and TLS each pass the suite alone")
	}
	credentials := testca.New().Credentials(t.TempDir(), "127.0.0.1")
	r := startRouter(t, "127.0.0.1:0", router.Options{Stack: tcp(t), TLS: credentials, Allow: rules(t, "127.0.0.1")})
	source := through(t, tcp(t), r.Addr().String())
	must(t, source.SetCredentials(router.Credentials{TLS: credentials}))
	stacktest.Run(t, source, tcp(t), "127.0.0.1:0")
}

// Nobody is served without a proof, whatever follows the request.
func FuzzProof(f *testing.F) {
	f.Add(byte(10), strings.Repeat("00", 32)+" client.admin")
	f.Add(byte(10), " client.admin")
	f.Add(byte(1), serverAddr)
	keys := keyring(f, "client.admin")
	f.Fuzz(func(t *testing.T, kind byte, text string) {
		record := func(kind byte, text string) []byte {
			return append(binary.BigEndian.AppendUint16([]byte("msgr-rt\x01"+string([]byte{kind, 0, 0, 0, 0})), uint16(len(text))), text...)
		}
		inSite(t, router.Options{Keyring: keys}, func(s *site) {
			raw, err := s.net.Host(clientIP).Dial(s.Context(), routerAddr)
			must(s, err)
			_, _ = raw.Write(append(record(1, serverAddr), record(kind, text)...)) // the router may hang up first
			s.want("streams_opened", 0)
		})
	})
}
