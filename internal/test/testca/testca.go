// Package testca is a throwaway certificate authority for tests and benchmarks. It
// writes the PEM files that package mtls and the ms_tls_* options read.
package testca

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/asyncmsgr/msgr/stack/mtls"
)

// A CA signs certificates. Its methods panic on failure.
type CA struct {
	cert *x509.Certificate
	key  *ecdsa.PrivateKey
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// New returns an authority that nobody else knows.
func New() *CA {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "test " + rand.Text()}, NotBefore: time.Now().Add(-48 * time.Hour), NotAfter: time.Now().Add(48 * time.Hour),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}
	return &CA{must(x509.ParseCertificate(must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)))), key}
}

// Issue writes to dir a certificate that is good for a day, its key, and the CA's certificate.
// Each name is a URI, an IP address or a DNS name.
func (ca *CA) Issue(dir string, names ...string) mtls.Files {
	return ca.IssueUntil(time.Now().Add(24*time.Hour), dir, names...)
}

// IssueUntil is Issue for a certificate that expires at end.
func (ca *CA) IssueUntil(end time.Time, dir string, names ...string) mtls.Files {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{NotBefore: ca.cert.NotBefore, NotAfter: end}
	for _, name := range names {
		if ip := net.ParseIP(name); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else if strings.Contains(name, "://") {
			template.URIs = append(template.URIs, must(url.Parse(name)))
		} else {
			template.DNSNames = append(template.DNSNames, name)
		}
	}
	write := func(name, kind string, der []byte) string {
		path := filepath.Join(dir, name)
		return must(path, os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600))
	}
	return mtls.Files{
		Cert: write("tls.crt", "CERTIFICATE", must(x509.CreateCertificate(rand.Reader, template, ca.cert, key.Public(), ca.key))),
		Key:  write("tls.key", "PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(key))),
		CA:   write("ca.crt", "CERTIFICATE", ca.cert.Raw),
	}
}

// Credentials is Issue, with the files read.
func (ca *CA) Credentials(dir string, names ...string) *mtls.Credentials {
	return must(mtls.FromFiles(ca.Issue(dir, names...)))
}

// Options returns the KEY=VALUE pairs that name files.
func Options(files mtls.Files) []string {
	return []string{"ms_tls_cert=" + files.Cert, "ms_tls_key=" + files.Key, "ms_tls_ca=" + files.CA}
}
