package messenger_test

import (
	"errors"
	"log/slog"
	"testing"
	"time"

	"github.com/asyncmsgr/msgr/internal/test/testca"
	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/stack/mtls"
	"github.com/asyncmsgr/msgr/stack/stacktest"
)

const appID, storeID = "spiffe://test/app", "spiffe://test/store"

func startTLS(t testing.TB, network *stacktest.Network, host string, files mtls.Files, options messenger.Options) *node {
	t.Helper()
	return startWith(func(o messenger.Options) (*messenger.Messenger, error) {
		files.Logger = slog.New(slog.DiscardHandler)
		credentials, err := mtls.FromFiles(files)
		if err != nil {
			return nil, err
		}
		o.Stack = mtls.New(o.Stack, credentials, mtls.Options{})
		return messenger.New(o)
	}, t, network, host, options)
}

func TestCertificatesNameBothPeers(t *testing.T) {
	simulate(t, func(t *testing.T, network *stacktest.Network) {
		ca := testca.New()
		listener := startTLS(t, network, hostA, ca.Issue(t.TempDir(), storeID, hostA), messenger.Options{Handler: echo, Admit: func(p messenger.Peer) error {
			if p.Identity != appID {
				return errors.New("not " + p.Identity)
			}
			return nil
		}})
		c := callThrough(t, startTLS(t, network, hostB, ca.Issue(t.TempDir(), appID), messenger.Options{}), listener.addr, "hello")
		if dialled, accepted := c.Peer(), listener.accepted(0).Peer(); dialled.Identity != storeID || accepted.String() != appID {
			t.Errorf("got %+v and %+v, want %s and %s", dialled, accepted, storeID, appID)
		}
		_, err := startTLS(t, network, hostC, ca.Issue(t.TempDir(), "other.test"), messenger.Options{}).Dial(t.Context(), listener.addr)
		wantErrorText(t, err, "not other.test")
		if listener.logged("without authentication") != 0 {
			t.Errorf("a needless warning:\n%s", &listener.log)
		}
	})
}

func TestTLSRefusalsAreToldAtBothEnds(t *testing.T) {
	good := func(t *testing.T, ca *testca.CA) mtls.Files { return ca.Issue(t.TempDir(), appID, hostA) }
	expired := func(t *testing.T, ca *testca.CA) mtls.Files {
		return ca.IssueUntil(time.Now().Add(-time.Hour), t.TempDir(), appID, hostA)
	}
	unknown := func(t *testing.T, ca *testca.CA) mtls.Files {
		files := good(t, testca.New())
		files.CA = good(t, ca).CA
		return files
	}
	for name, tt := range map[string]struct {
		dialer, listener func(*testing.T, *testca.CA) mtls.Files // nil for no TLS
		told, logged     string
	}{
		"expired dialer":   {expired, good, "expired", "expired"},
		"expired listener": {good, expired, "expired", "expired"},
		"unknown dialer":   {unknown, good, "unknown certificate authority", "unknown authority"},
		"plain dialer":     {nil, good, "seems to speak TLS", "does not speak TLS"},
		"plain listener":   {good, nil, "does not speak TLS", "seems to speak TLS"},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, network *stacktest.Network) {
				ca := testca.New()
				end := func(host string, issue func(*testing.T, *testca.CA) mtls.Files) *node {
					if issue == nil {
						return start(t, network, host, messenger.Options{})
					}
					return startTLS(t, network, host, issue(t, ca), messenger.Options{})
				}
				listener := end(hostA, tt.listener)
				_, err := end(hostB, tt.dialer).Dial(t.Context(), listener.addr)
				if wantErrorText(t, err, tt.told); tt.dialer != nil && !errors.Is(err, messenger.ErrAuth) {
					t.Errorf("got %v, want ErrAuth", err)
				}
				if listener.logged("handshake failed", tt.logged) != 1 || listener.count("msgr_failed_handshakes") != 1 {
					t.Errorf("want one failure with %q in:\n%s", tt.logged, &listener.log)
				}
			})
		})
	}
}

func TestSessionResumesOnlyForTheSameIdentity(t *testing.T) {
	for _, changed := range []int{0, 1} {
		simulate(t, func(t *testing.T, network *stacktest.Network) {
			ca, dirs, ids := testca.New(), []string{t.TempDir(), t.TempDir()}, []string{storeID, appID}
			options := messenger.Options{Handler: echo, Policy: delivery(messenger.Lossless)}
			listener := startTLS(t, network, hostA, ca.Issue(dirs[0], ids[0], hostA), options)
			c := callThrough(t, startTLS(t, network, hostB, ca.Issue(dirs[1], ids[1]), options), listener.addr, "hello")

			ca.Issue(dirs[changed], "spiffe://test/other", hostA)
			network.Cut(hostA, hostB)
			time.Sleep(10 * time.Second)
			if dump := c.Dump(); dump.State != "reconnecting" {
				t.Errorf("with another name at end %d: the Conn is %s", changed, dump.State)
			} else {
				wantErrorText(t, errors.New(dump.LastFault), "belongs to another entity")
			}
			ca.Issue(dirs[changed], ids[changed], hostA) // a renewal
			wantEchoed(t, c, "again")
		})
	}
}

func TestTwoPeersThatClaimOneAddress(t *testing.T) {
	simulate(t, func(t *testing.T, network *stacktest.Network) {
		options := messenger.Options{Handler: echo, Policy: delivery(messenger.LosslessPeer)}
		listener := start(t, network, hostA, options)
		options.Advertise = "10.0.0.9:7000"
		first, second := start(t, network, hostB, options), start(t, network, hostC, options)
		c := first.dial(listener)

		_, err := second.Dial(t.Context(), listener.addr)
		words := []string{"two peers claim one address, 10.0.0.9:7000", hostB, "Options.Advertise"}
		if wantErrorText(t, err, words...); errors.Is(err, messenger.ErrAuth) || listener.logged(append(words, hostC)...) != 1 {
			t.Errorf("got %v, and the log:\n%s", err, &listener.log)
		}
		wantEchoed(t, c, "undisturbed")

		network.Stall(hostB, hostA) // as when its host has died
		callThrough(t, second, listener.addr, "its successor")
	})
}

func TestListenerTellsOfItsOwnBadPolicy(t *testing.T) {
	simulate(t, func(t *testing.T, network *stacktest.Network) {
		listener := start(t, network, hostA, messenger.Options{Policy: policy(messenger.Policy{SendBytes: -1})})
		_, err := start(t, network, hostB, messenger.Options{}).Dial(t.Context(), listener.addr)
		if wantErrorText(t, err, "Policy.SendBytes is -1"); listener.logged("Policy.SendBytes is -1") != 1 {
			t.Errorf("the log:\n%s", &listener.log)
		}
	})
}
