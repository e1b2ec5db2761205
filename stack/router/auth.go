package router

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"

	"github.com/asyncmsgr/msgr/cephx"
	"github.com/asyncmsgr/msgr/internal/denc"
	"github.com/asyncmsgr/msgr/internal/keyset"
	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/mtls"
)

// Credentials are what a [Stack] presents to routers that require authentication. All
// fields are optional.
type Credentials struct {
	// TLS is used with routers that set [Options.TLS].
	TLS *mtls.Credentials

	// Keyring is used with routers that set [Options.Keyring].
	Keyring *cephx.Keyring

	// Name is the entity in Keyring to authenticate as. It defaults to "client.admin".
	Name string
}

// shown is Credentials, with the keys copied.
type shown struct {
	tls  *mtls.Credentials
	name denc.Entity
	keys keyset.Set
}

// A source that predates authentication prints a demand's text as the reason for a
// refusal, so the text names the remedy.
const (
	demandCertificate = "this router requires a certificate; set ms_tls_cert, ms_tls_key and ms_tls_ca"
	demandKey         = "this router requires a key; set keyring"
)

// challenge ties a proof to one demand and one destination.
func challenge(demand, destination string) []byte {
	return []byte("msgr router proof\n" + demand + "\n" + destination)
}

// meet answers a router's demand. It returns the socket to go on with, which is never nil.
func (c *shown) meet(ctx context.Context, sock stack.Socket, demand record, router string, request record) (stack.Socket, error) {
	name, keys := c.keys.Own(c.name)
	switch {
	case demand.kind == kindWantsCertificate && c.tls != nil:
		secured, err := c.tls.Client(ctx, sock, router)
		if err != nil {
			return sock, err
		}
		// The first request could have been changed on its way. If the router has
		// refused our certificate and hung up, the next read says so.
		_ = request.write(secured)
		return secured, nil
	case demand.kind == kindWantsKey && keys != nil:
		proofs := c.keys.Prove(name.String(), challenge(demand.text, request.text))
		return sock, record{kind: kindProof, text: hex.EncodeToString(proofs) + " " + name.String()}.write(sock)
	case demand.kind == kindWantsKey && c.keys != nil:
		return sock, fmt.Errorf("%w: this router requires a key, and the keyring has none for %q", stack.ErrUntrusted, c.name)
	}
	return sock, fmt.Errorf("%w: %s", stack.ErrUntrusted, demand.text)
}

// A guest is a socket to a source, with what it has asked for and proved.
type guest struct {
	socket  stack.Socket
	request record
	entity  string // whose key it proved, if any
}

// authenticate makes the demands that the options call for. Its error matches
// stack.ErrUntrusted if the source did not meet them.
func (s *Server) authenticate(ctx context.Context, g *guest) (err error) {
	if s.options.TLS != nil {
		if err := (record{kind: kindWantsCertificate, text: demandCertificate}).write(g.socket); err != nil {
			return err
		}
		secured, err := s.options.TLS.Server(ctx, g.socket)
		if err != nil {
			return unmet("a certificate", err)
		}
		g.socket = secured
		if g.request, err = readKind(secured, kindConnect); err != nil {
			return err
		}
	}
	if s.keys.Load() == nil {
		return nil
	}
	demand := record{kind: kindWantsKey, text: demandKey + " (challenge " + rand.Text() + ")"}
	if err := demand.write(g.socket); err != nil {
		return err
	}
	answer, err := readKind(g.socket, kindProof)
	if err != nil {
		return unmet("a key", err)
	}
	digits, entity, _ := strings.Cut(answer.text, " ")
	proofs, err := hex.DecodeString(digits)
	if err != nil || !s.keys.Load().Accepts(entity, challenge(demand.text, g.request.text), proofs) {
		return fmt.Errorf("%w: the router does not know %.80q, or has another key for it; give both ends the same key", stack.ErrUntrusted, entity)
	}
	g.entity = entity
	return nil
}

func unmet(what string, err error) error {
	if errors.Is(err, stack.ErrUntrusted) || errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, net.ErrClosed) {
		return err
	}
	return fmt.Errorf("%w: the source did not show %s, and may have none: %w", stack.ErrUntrusted, what, err)
}

// SetKeyring replaces the keys that sources authenticate against with a copy of those
// in keyring, and closes the streams of entities that it no longer lists.
//
// It returns an error and changes nothing if keyring is empty or has a malformed
// pending key, or if the Server was started without [Options.Keyring].
func (s *Server) SetKeyring(keyring *cephx.Keyring) error {
	if s.keys.Load() == nil {
		return errors.New("router: there is no keyring to replace; a router can require keys only from its start")
	}
	keys, err := keyset.Replacement(keyring)
	if err != nil {
		return fmt.Errorf("router: %w", err)
	}
	s.keys.Store(&keys)
	s.endStreams(s.isRevoked)
	return nil
}

func (s *Server) isRevoked(st *stream) bool {
	return st.entity != "" && (*s.keys.Load())[st.entity] == nil
}

// SetCredentials sets the credentials for later dials; open sockets are not affected.
// It copies the keys, so call it again after changing the keyring. It fails only if
// c.Name is not a valid entity name.
func (s *Stack) SetCredentials(c Credentials) (err error) {
	next := shown{tls: c.TLS, name: denc.Entity{Type: denc.TypeClient, ID: "admin"}}
	if c.Name != "" {
		if next.name, err = denc.ParseEntity(c.Name); err != nil {
			return fmt.Errorf("router: %w", err)
		}
	}
	if c.Keyring != nil {
		next.keys, _ = keyset.Of(c.Keyring) // a malformed pending key is skipped
	}
	s.shown.Store(&next)
	return nil
}
