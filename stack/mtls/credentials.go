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

// Credentials are our certificate, and whom we trust. They are safe for concurrent use.
type Credentials struct {
	config func() *tls.Config // the present one, which nobody changes
	names  []string           // see Files.Names
	memory stack.Pool
}

// FromConfig returns Credentials that use a copy of config in both roles.
//
// Whatever config says, the version is 1.3, a listener requires and verifies a
// certificate, and no session is resumed. ClientCAs defaults to RootCAs, and
// ServerName to the host that is dialled. The standard checks may be turned off
// only for a VerifyConnection or VerifyPeerCertificate, as SPIFFE's libraries do.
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
		// crypto/tls would withhold one of an unknown authority, and the listener then say that we have none.
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &config.Certificates[0], nil }
	}
	if len(c.names) > 0 {
		// crypto/tls checks the chain only together with one host name.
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

// identity is never empty for a certificate that names anything.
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
