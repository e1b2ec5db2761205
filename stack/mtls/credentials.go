package mtls

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"

	"github.com/asyncmsgr/msgr/stack"
)

// Credentials hold this end's certificate and the authorities that it trusts. Create
// them with [FromFiles] or [FromConfig]. They are safe for concurrent use.
type Credentials struct {
	config func() *tls.Config // the present one, which nobody changes
	names  []string           // see Files.Names
	memory stack.Pool
}

// FromConfig returns Credentials that use a copy of config for both dialing and
// listening. config must provide a certificate.
//
// Regardless of config, only TLS 1.3 is used, a listener requires and verifies a
// client certificate, and sessions are never resumed. ClientCAs defaults to RootCAs,
// and ServerName defaults to the host being dialed.
//
// InsecureSkipVerify and [tls.RequireAnyClientCert] are allowed only together with
// VerifyConnection or VerifyPeerCertificate, which is how SPIFFE libraries use them.
// Without either, the first is an error and the second is overridden.
func FromConfig(config *tls.Config) (*Credentials, error) {
	switch {
	case config == nil || len(config.Certificates) == 0 && config.GetCertificate == nil && config.GetClientCertificate == nil && config.GetConfigForClient == nil:
		return nil, errors.New("mtls: the tls.Config has no certificate, and both ends must show one; set Certificates")
	case config.InsecureSkipVerify && !verifiesItself(config):
		return nil, errors.New("mtls: with InsecureSkipVerify anyone could pose as a listener; set RootCAs, or VerifyConnection")
	case config.MaxVersion != 0 && config.MaxVersion < tls.VersionTLS13:
		return nil, errors.New("mtls: MaxVersion rules out TLS 1.3, the only version spoken")
	}
	config = config.Clone()
	return &Credentials{config: func() *tls.Config { return config }}, nil
}

func verifiesItself(config *tls.Config) bool {
	return config.VerifyConnection != nil || config.VerifyPeerCertificate != nil
}

func strict(config *tls.Config) *tls.Config {
	config = config.Clone()
	// A resumed session would skip the checks against a new list of authorities.
	config.MinVersion, config.SessionTicketsDisabled = tls.VersionTLS13, true
	config.DynamicRecordSizingDisabled = true // a message is of use only when it is whole
	return config
}

func (c *Credentials) forListener() (*tls.Config, error) { return forListener(c.config()) }

func forListener(config *tls.Config) (*tls.Config, error) {
	config = strict(config)
	choose := config.GetConfigForClient
	if config.ClientAuth != tls.RequireAnyClientCert || !verifiesItself(config) {
		config.ClientAuth, config.ClientCAs = tls.RequireAndVerifyClientCert, cmp.Or(config.ClientCAs, config.RootCAs)
		if config.ClientCAs == nil && choose == nil {
			return nil, errors.New("a listener would admit any public certificate; set ClientCAs or RootCAs in the tls.Config")
		}
	}
	if choose != nil {
		config.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			chosen, err := choose(hello)
			if err != nil {
				return nil, err
			}
			chosen = cmp.Or(chosen, config).Clone()
			chosen.GetConfigForClient = nil
			return forListener(chosen)
		}
	}
	return config, nil
}

func (c *Credentials) forDialer(host string) *tls.Config {
	config := strict(c.config())
	config.ServerName = cmp.Or(config.ServerName, host, "localhost")
	if config.GetClientCertificate == nil && len(config.Certificates) == 1 {
		// crypto/tls would not send a certificate whose authority the listener does
		// not list, and the listener would then report a missing certificate instead
		// of an untrusted one.
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &config.Certificates[0], nil }
	}
	if len(c.names) > 0 {
		// crypto/tls verifies the chain against a single host name, so do both checks here.
		config.InsecureSkipVerify = true
		config.VerifyConnection = func(state tls.ConnectionState) error { return c.verifyListener(config, state.PeerCertificates) }
	}
	return config
}

func (c *Credentials) verifyListener(config *tls.Config, chain []*x509.Certificate) error {
	leaf, options := chain[0], x509.VerifyOptions{Roots: config.RootCAs, Intermediates: x509.NewCertPool()}
	for _, issuer := range chain[1:] {
		options.Intermediates.AddCert(issuer)
	}
	if !slices.ContainsFunc(c.names, func(name string) bool { return name == identity(leaf) || leaf.VerifyHostname(name) == nil }) {
		options.DNSName = config.ServerName
	}
	if _, err := leaf.Verify(options); err != nil {
		return &tls.CertificateVerificationError{UnverifiedCertificates: chain, Err: err}
	}
	return nil
}

// identity returns the name that a certificate stands for, or "" if it has none.
func identity(leaf *x509.Certificate) string {
	switch {
	case len(leaf.URIs) > 0:
		return leaf.URIs[0].String()
	case len(leaf.DNSNames) > 0:
		return leaf.DNSNames[0]
	case len(leaf.IPAddresses) > 0 && len(leaf.Subject.Names) == 0:
		return fmt.Sprint(leaf.IPAddresses[0])
	}
	return leaf.Subject.String()
}
