package mtls_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/asyncmsgr/msgr/internal/test/testca"
	"github.com/asyncmsgr/msgr/internal/test/testenv"
	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/mtls"
	"github.com/asyncmsgr/msgr/stack/posix"
	"github.com/asyncmsgr/msgr/stack/stacktest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

const (
	dialerIP, listenerIP = "10.0.0.1", "10.0.0.2"
	appID                = "spiffe://test/app"
)

func over(t testing.TB, under stack.Stack, credentials *mtls.Credentials) *mtls.Stack {
	s := mtls.New(under, credentials, mtls.Options{MaxHandshakes: 8})
	t.Cleanup(func() { s.Close() })
	return s
}

func listen(t testing.TB, s stack.Stack, host string) stack.Listener {
	l := must(s.Listen(t.Context(), host+":0"))
	t.Cleanup(func() { l.Close() })
	return l
}

func load(files mtls.Files) *mtls.Credentials {
	files.Logger = slog.New(slog.DiscardHandler)
	return must(mtls.FromFiles(files))
}

// meet passes a byte from listener to dialer, and returns the identity that each saw, or its error.
func meet(t testing.TB, dialer, listener *mtls.Credentials) (atDialer, atListener any) {
	n := stacktest.NewNetwork(0)
	l := listen(t, over(t, n.Host(listenerIP), listener), listenerIP)
	near, err := over(t, n.Host(dialerIP), dialer).Dial(t.Context(), l.Addr().String())
	far := must(l.Accept())
	defer far.Close()
	atListener = far.Status().Identity
	if _, err := far.Write([]byte{1}); err != nil {
		atListener = err
	}
	if err != nil {
		return err, atListener
	}
	defer near.Close()
	if _, err := near.Read(make([]byte, 1)); err != nil {
		return err, atListener
	}
	return near.Status().Identity, atListener
}

func wantText(t testing.TB, got any, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(fmt.Sprint(got), part) {
			t.Errorf("got %q, want %q in it", fmt.Sprint(got), part)
		}
	}
}

func TestSuiteOverTCP(t *testing.T) {
	c := testca.New().Credentials(t.TempDir(), "127.0.0.1")
	stacktest.Run(t, over(t, posix.New(posix.Options{}), c), over(t, posix.New(posix.Options{}), c), "127.0.0.1:0")
}

// Nearly every write leaves records to a goroutine here.
func TestSuiteOverANarrowPipe(t *testing.T) {
	if testing.Short() {
		t.Skip("the suite over TCP covers the same code, less often")
	}
	n, c := stacktest.NewNetwork(10_000), testca.New().Credentials(t.TempDir(), listenerIP)
	stacktest.Run(t, over(t, n.Host(dialerIP), c), over(t, n.Host(listenerIP), c), listenerIP+":0")
}

func TestIdentities(t *testing.T) {
	ca := testca.New()
	atDialer, atListener := meet(t, ca.Credentials(t.TempDir(), "app.test", appID), ca.Credentials(t.TempDir(), listenerIP, "store.test", "other.test"))
	if atDialer != "store.test" || atListener != appID {
		t.Errorf("got %v and %v, want the first DNS name and the URI", atDialer, atListener)
	}
}

func TestBothEndsSayWhy(t *testing.T) {
	ca, yesterday := testca.New(), time.Now().Add(-24*time.Hour)
	app, store := ca.Issue(t.TempDir(), appID), ca.Issue(t.TempDir(), listenerIP)
	stranger := testca.New().Issue(t.TempDir(), "stranger.test", listenerIP)
	stranger.CA = app.CA
	naming := func(names ...string) mtls.Files { files := app; files.Names = names; return files }
	for name, tt := range map[string]struct {
		dialer, listener     mtls.Files
		atDialer, atListener string
	}{
		"expired dialer":            {ca.IssueUntil(yesterday, t.TempDir(), appID), store, "our certificate expired at", "has expired"},
		"expired listener":          {app, ca.IssueUntil(yesterday, t.TempDir(), listenerIP), "has expired", "our certificate expired at"},
		"unknown dialer":            {stranger, store, "unknown certificate authority", `"stranger.test": x509: certificate signed by unknown authority`},
		"unknown listener":          {app, stranger, "add its authority to ms_tls_ca", "the peer refused us"},
		"unknown, with a good name": {naming("stranger.test"), stranger, "unknown authority", "the peer refused us"},
		"another host":              {app, ca.Issue(t.TempDir(), "store.test"), "ms_tls_names", "the peer refused us"},
		"a name that is not listed": {naming("spiffe://test/store"), app, "ms_tls_names", "the peer refused us"},
	} {
		t.Run(name, func(t *testing.T) {
			atDialer, atListener := meet(t, load(tt.dialer), load(tt.listener))
			wantText(t, atDialer, tt.atDialer)
			wantText(t, atListener, tt.atListener)
			for _, got := range []any{atDialer, atListener} {
				if err, _ := got.(error); !errors.Is(err, stack.ErrUntrusted) {
					t.Errorf("got %v, want ErrUntrusted", got)
				}
			}
		})
	}
	for want, listener := range map[string]mtls.Files{appID: app, listenerIP: store, "*.test": ca.Issue(t.TempDir(), "*.test")} {
		if got, _ := meet(t, load(naming(appID, "store.test")), load(listener)); got != want {
			t.Errorf("with a list of names: got %v, want %s", got, want)
		}
	}
}

func TestFilesAreReadAgain(t *testing.T) {
	ca, dir := testca.New(), t.TempDir()
	var log bytes.Buffer
	files := ca.Issue(dir, "first.test", listenerIP)
	files.Logger = slog.New(slog.NewTextHandler(&log, nil))
	dialer, listener := ca.Credentials(t.TempDir(), appID), must(mtls.FromFiles(files))
	want := func(when, identity string) {
		if got, _ := meet(t, dialer, listener); got != identity {
			t.Errorf("%s: got %v, want %s", when, got, identity)
		}
	}
	want("at first", "first.test")
	ca.Issue(dir, "second.test", listenerIP)
	want("when all is new", "second.test")

	third := ca.Issue(t.TempDir(), "third.test", listenerIP)
	must(0, os.Rename(third.Cert, files.Cert))
	want("with half of a pair", "second.test")
	wantText(t, &log, "the last good ones stay", "does not match")
	fromWindows := "\ufeff" + strings.ReplaceAll(string(must(os.ReadFile(third.Key))), "\n", "\r\n")
	must(0, os.WriteFile(files.Key, []byte(fromWindows), 0o600))
	want("with the other half", "third.test")

	must(0, os.Rename(testca.New().Issue(t.TempDir(), "x").CA, files.CA))
	_, got := meet(t, dialer, listener)
	wantText(t, got, "unknown authority")
}

func TestBadFilesAreNamed(t *testing.T) {
	good := testca.New().Issue(t.TempDir(), appID)
	for want, files := range map[string]mtls.Files{
		"no file is given for the authorities": {Cert: good.Cert, Key: good.Key},
		"read the private key":                 {Cert: good.Cert, Key: good.Key + "x", CA: good.CA},
		"must be a certificate and its key":    {Cert: good.Key, Key: good.Cert, CA: good.CA},
		"has no certificate in PEM":            {Cert: good.Cert, Key: good.Key, CA: good.Key},
		"too large":                            {Cert: "/dev/zero", Key: good.Key, CA: good.CA},
	} {
		_, err := mtls.FromFiles(files)
		wantText(t, err, want)
	}
}

func configOf(files mtls.Files) *tls.Config {
	config := &tls.Config{Certificates: []tls.Certificate{must(tls.LoadX509KeyPair(files.Cert, files.Key))}, RootCAs: x509.NewCertPool()}
	config.RootCAs.AppendCertsFromPEM(must(os.ReadFile(files.CA)))
	return config
}

func TestAConfigCannotTurnTheChecksOff(t *testing.T) {
	ca := testca.New()
	store, stranger := ca.Issue(t.TempDir(), listenerIP), testca.New().Issue(t.TempDir(), "stranger.test")
	stranger.CA = store.CA
	for name, weaken := range map[string]func(*tls.Config){
		"no ClientAuth": func(*tls.Config) {},
		"any":           func(c *tls.Config) { c.ClientAuth = tls.RequireAnyClientCert },
		"by a callback": func(c *tls.Config) {
			c.GetConfigForClient = func(*tls.ClientHelloInfo) (*tls.Config, error) { return configOf(store), nil }
		},
	} {
		config := configOf(store)
		weaken(config)
		listener := must(mtls.FromConfig(config))
		if _, got := meet(t, must(mtls.FromConfig(configOf(ca.Issue(t.TempDir(), appID)))), listener); got != appID {
			t.Errorf("%s: got %v, want %s", name, got, appID)
		}
		_, got := meet(t, load(stranger), listener)
		wantText(t, got, "unknown authority")
	}

	config := configOf(store)
	config.RootCAs = nil
	_, err := over(t, stacktest.NewNetwork(0).Host(listenerIP), must(mtls.FromConfig(config))).Listen(t.Context(), ":0")
	wantText(t, err, "any public certificate")
	config.InsecureSkipVerify = true
	_, err = mtls.FromConfig(config)
	wantText(t, err, "InsecureSkipVerify")
	_, err = mtls.FromConfig(new(tls.Config))
	wantText(t, err, "no certificate")
}

func TestSilentPeersKeepNobodyOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, c := stacktest.NewNetwork(0), testca.New().Credentials(t.TempDir(), listenerIP)
		l, plain := listen(t, over(t, n.Host(listenerIP), c), listenerIP), n.Host(dialerIP)
		silent := make([]stack.Socket, 20)
		for i := range silent {
			silent[i] = must(plain.Dial(t.Context(), l.Addr().String()))
		}
		synctest.Wait()
		if _, err := silent[0].Read(make([]byte, 1)); err != io.EOF { //nolint:errorlint // as io.Reader gives it
			t.Errorf("the oldest got %v, want EOF", err)
		}
		began := time.Now()
		near := must(over(t, plain, c).Dial(t.Context(), l.Addr().String()))
		if far := must(l.Accept()); far.RemoteAddr().String() != near.LocalAddr().String() || time.Since(began) != 0 {
			t.Errorf("accepted %v after %v, want %v at once", far.RemoteAddr(), time.Since(began), near.LocalAddr())
		}
		_, err := must(l.Accept()).Read(nil)
		wantText(t, err, "not done within 10s")
	})
}

func TestTryWriteWritesAndCloseDeliversIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, c := stacktest.NewNetwork(4096), testca.New().Credentials(t.TempDir(), listenerIP)
		l := listen(t, over(t, n.Host(listenerIP), c), listenerIP)
		near, far := must(over(t, n.Host(dialerIP), c).Dial(t.Context(), l.Addr().String())), must(l.Accept())
		before, text := n.Sent(dialerIP, listenerIP), bytes.Repeat([]byte("text"), 10_000)
		const recordOverhead = 22
		taken := must(near.TryWriteBuffers(stack.Buffers{stack.Borrow(text[:4]), stack.Borrow(text[4:8])}))
		if sent := n.Sent(dialerIP, listenerIP) - before; taken != 8 || sent != 8+recordOverhead {
			t.Errorf("took %d bytes and sent %d, want 8 in one record", taken, sent)
		}
		taken += must(near.TryWriteBuffers(stack.Buffers{stack.Borrow(text[8:])}))
		near.Close()
		time.Sleep(time.Second)
		if got, err := io.ReadAll(far); err != nil || !bytes.Equal(got, text) || taken != int64(len(text)) {
			t.Errorf("read %d of the %d bytes taken: %v", len(got), taken, err)
		}
	})
}

func TestOpenSSL(t *testing.T) {
	testenv.Need(t, "openssl")
	ca := testca.New()
	app := ca.Issue(t.TempDir(), appID)
	l := listen(t, over(t, posix.New(posix.Options{}), ca.Credentials(t.TempDir(), "127.0.0.1")), "127.0.0.1")
	ask := func(args ...string) (string, error) {
		ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
		defer cancel()
		cmd := exec.CommandContext(ctx, "openssl", append([]string{
			"s_client", "-connect", l.Addr().String(), "-CAfile", app.CA, "-verify_return_error", "-verify_ip", "127.0.0.1", "-ign_eof",
		}, args...)...)
		var out bytes.Buffer
		cmd.Stdout, cmd.Stderr = &out, &out
		must(0, cmd.Start())
		far := must(l.Accept())
		_, err := fmt.Fprintf(far, "hello, %s\n", far.Status().Identity)
		far.Close()
		if exit := cmd.Wait(); (exit == nil) != (err == nil) {
			t.Errorf("openssl %v: %v, while the listener got %v:\n%s", args, exit, err, &out)
		}
		return out.String(), err
	}
	out, _ := ask("-cert", app.Cert, "-key", app.Key)
	wantText(t, out, "TLSv1.3", "Verification: OK", "hello, "+appID)
	_, err := ask()
	wantText(t, err, "didn't provide a certificate")
	_, err = ask("-cert", app.Cert, "-key", app.Key, "-tls1_2")
	wantText(t, err, "unsupported versions")
}
