package mtls

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"
	"sync/atomic"

	"github.com/asyncmsgr/msgr/internal/ratelog"
)

// Files names the PEM files of Credentials. Two of them may be one file.
type Files struct {
	Cert string // our certificate, followed by any intermediate ones
	Key  string // its private key
	CA   string // the authorities whose certificates we trust

	// Names are what a listener's certificate may have in place of the host
	// that was dialled: DNS names, or identities such as a SPIFFE ID.
	Names []string

	// Logger is told of files that are unfit for use. The default is slog.Default().
	Logger *slog.Logger
}

// FromFiles returns Credentials that read the files now, and for each handshake.
// While they are unfit for use, as when only one of a pair is new, the last good ones stay.
func FromFiles(files Files) (*Credentials, error) {
	w := &watched{files: files}
	w.files.Logger = cmp.Or(files.Logger, slog.Default())
	if err := w.refresh(); err != nil {
		return nil, fmt.Errorf("mtls: %w", err)
	}
	return &Credentials{config: w.config, names: slices.Clone(files.Names)}, nil
}

type watched struct {
	files    Files
	good     atomic.Pointer[version]
	warnings ratelog.Limiter
}

// A version is told from the next by its text: times and sizes miss a quick change.
type version struct {
	cert, key, ca []byte
	config        *tls.Config
}

func (w *watched) config() *tls.Config {
	if err := w.refresh(); err != nil {
		w.warnings.Warn(w.files.Logger, "unfit", "the TLS files are unfit for use; the last good ones stay", "error", err)
	}
	return w.good.Load().config
}

func (w *watched) refresh() error {
	var v version
	var errs [3]error
	v.cert, errs[0] = readPEM("certificate", w.files.Cert)
	v.key, errs[1] = readPEM("private key", w.files.Key)
	v.ca, errs[2] = readPEM("authorities", w.files.CA)
	if err := errors.Join(errs[:]...); err != nil {
		return err
	}
	if old := w.good.Load(); old != nil && bytes.Equal(v.cert, old.cert) && bytes.Equal(v.key, old.key) && bytes.Equal(v.ca, old.ca) {
		return nil
	}
	pair, err := tls.X509KeyPair(v.cert, v.key)
	if err != nil {
		return fmt.Errorf("%s and %s must be a certificate and its key, in PEM and with no passphrase: %w", w.files.Cert, w.files.Key, err)
	}
	v.config = &tls.Config{Certificates: []tls.Certificate{pair}, RootCAs: x509.NewCertPool()}
	if !v.config.RootCAs.AppendCertsFromPEM(v.ca) {
		return fmt.Errorf("%s has no certificate in PEM; give that of the authority which signs the peers'", w.files.CA)
	}
	if err := checkDates(v.config); err != nil {
		w.files.Logger.Warn("peers will refuse this certificate", "file", w.files.Cert, "error", err)
	}
	w.good.Store(&v)
	return nil
}

func readPEM(what, path string) ([]byte, error) {
	const most = 4 << 20 // twenty times the list of all public authorities
	if path == "" {
		return nil, fmt.Errorf("no file is given for the %s", what)
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("read the %s: %w", what, err)
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(f, most+1))
	if err != nil {
		return nil, fmt.Errorf("read the %s: %w", what, err)
	} else if len(text) > most {
		return nil, fmt.Errorf("%s is over %d MiB, too large for the %s", path, most>>20, what)
	}
	return bytes.TrimPrefix(text, []byte("\ufeff")), nil
}
