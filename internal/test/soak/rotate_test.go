//go:build linux

package soak

import (
	"os"
	"slices"

	"github.com/asyncmsgr/msgr/cephx"
	"github.com/asyncmsgr/msgr/internal/test/testca"
)

func (c *chain) makeCredentials() {
	for _, name := range serviceNames {
		c.must(c.keys.Generate(entity(name), cephx.AES256K))
	}
	c.must(c.keys.WriteFile(c.folder.keyring()))
	ca := testca.New()
	c.issue(ca, tlsNames)
	c.authority = c.certificateOf(ca)
	c.trust(c.authority)
}

// rotateKeys follows the steps in docs/security.md, for every entity at once.
func (c *chain) rotateKeys() {
	for _, e := range c.keys.Entities() {
		c.must(c.keys.GeneratePending(e, cephx.AES256K))
	}
	c.spreadKeys()
	for _, e := range c.keys.Entities() {
		pending, _ := c.keys.PendingKey(e)
		c.must(c.keys.Set(e, pending))
	}
	c.spreadKeys()
}

// spreadKeys reloads every service. Halfway, a restart brings handshakes between the old and the new.
func (c *chain) spreadKeys() {
	c.must(c.keys.WriteFile(c.folder.keyring()))
	for i, service := range c.random.Perm(len(serviceNames)) {
		if c.must(c.ask(serviceNames[service], "keyring reload", nil)); i == len(serviceNames)/2 {
			c.drain(c.random.IntN(len(tiers)))
		}
	}
	c.awaitTraffic()
}

// rotateCertificates moves to a new authority. Only a handshake reads the files, hence the restarts.
func (c *chain) rotateCertificates() {
	ca, half := testca.New(), 1+c.random.IntN(len(tlsNames)-1)
	next := c.certificateOf(ca)
	c.trust(slices.Concat(c.authority, next))
	c.issue(ca, tlsNames[:half])
	c.drain(middle)
	c.issue(ca, tlsNames[half:])
	c.authority = next
	c.trust(next)
	c.drain(front)
}

func (c *chain) trust(authorities []byte) { c.write(c.folder.file("ca.crt"), authorities) }

func (c *chain) issue(ca *testca.CA, names []string) {
	for _, name := range names {
		files := ca.Issue(c.scratch(), identity(name), railAddr(0, hostOf(name)), railAddr(1, hostOf(name)))
		c.must(os.Rename(files.Key, c.folder.file(name+".key")))
		c.must(os.Rename(files.Cert, c.folder.file(name+".crt")))
	}
}

func (c *chain) certificateOf(ca *testca.CA) []byte {
	pem, err := os.ReadFile(ca.Issue(c.scratch()).CA)
	c.must(err)
	return pem
}

func (c *chain) scratch() string {
	dir := c.folder.file("scratch")
	c.must(os.MkdirAll(dir, 0o700))
	return dir
}
