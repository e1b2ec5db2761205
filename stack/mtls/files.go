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

// Files names the PEM files that [FromFiles] reads. Cert, Key and CA are required, and
// may name the same file.
type Files struct {
	Cert string // this end's certificate, followed by any intermediates
	Key  string // its private key, without a passphrase
	CA   string // the certificate authorities to trust

	// Names lists DNS names or identities, such as SPIFFE IDs, that Dial accepts in a
	// server's certificate in addition to the host being dialed. It does not restrict
	// which clients a listener accepts.
	Names []string

	// Logger receives warnings about unusable files and expired certificates. It
	// defaults to [slog.Default].
	Logger *slog.Logger
}

// FromFiles returns Credentials loaded from files, or an error if the files are unusable.
//
// The files are read again for every handshake, so certificates can be rotated without
// a restart. While they are unusable, for example when the certificate has been
// replaced but its key has not, the last good set stays in use.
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

// A version is one reading of the files. Changes are detected by content, since
// modification times and sizes can miss a quick rewrite.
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
