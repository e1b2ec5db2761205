package mtls

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/asyncmsgr/msgr/stack"
)

// Client runs the client side of a TLS handshake on an existing socket, and returns
// the encrypted socket. It is for protocols that start in plain text and then upgrade;
// most programs use [New] instead.
//
// addr is the address that was dialed, whose host the server's certificate must match.
// Client takes ownership of plain, and closes it on failure. It blocks until the
// handshake finishes or ctx ends.
func (c *Credentials) Client(ctx context.Context, plain stack.Socket, addr string) (stack.Socket, error) {
	host, _, _ := net.SplitHostPort(addr) // a path has none
	return c.handshake(ctx, plain, tls.Client, c.forDialer(host))
}

// Server is like [Credentials.Client], but runs the server side of the handshake on an
// accepted socket.
func (c *Credentials) Server(ctx context.Context, plain stack.Socket) (stack.Socket, error) {
	config, err := c.forListener()
	if err != nil {
		plain.Close()
		return nil, fmt.Errorf("mtls: %w", err)
	}
	return c.handshake(ctx, plain, tls.Server, config)
}

func (c *Credentials) handshake(ctx context.Context, plain stack.Socket, role func(net.Conn, *tls.Config) *tls.Conn, config *tls.Config) (stack.Socket, error) {
	s := &socket{plain: plain, config: config, wire: wire{Socket: plain, memory: &c.memory, shaking: true}}
	s.changed.L = &s.mu
	s.tls = role(&s.wire, config)
	err := s.tls.HandshakeContext(ctx)
	if err == nil {
		if s.identity = identity(s.tls.ConnectionState().PeerCertificates[0]); s.identity != "" {
			s.wire.shaking = false
			return s, nil
		}
		err = errors.New("the peer's certificate names nobody; give it a URI or a DNS name")
	}
	defer plain.Close()
	defer s.wire.unread.Release()
	if header, ok := errors.AsType[tls.RecordHeaderError](err); ok && header.Conn != nil {
		// crypto/tls sends nothing here. An alert lets a plain messenger report that
		// this end uses TLS.
		const protocolVersionAlert = "\x15\x03\x03\x00\x02\x02\x46"
		_, _ = plain.Write([]byte(protocolVersionAlert))
		err = fmt.Errorf("the peer does not speak TLS, and began with %+q; set ms_tls_cert, ms_tls_key and ms_tls_ca at both ends or at neither",
			header.RecordHeader[:])
	} else if s.wire.broke || ctx.Err() != nil {
		return nil, fmt.Errorf("mtls: handshake: %w", cmp.Or(context.Cause(ctx), err))
	}
	return nil, fmt.Errorf("mtls: %w", explain(err, config))
}

// explain wraps a rejection in stack.ErrUntrusted, and adds which end rejected and what to do.
func explain(err error, config *tls.Config) error {
	if refused, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return fmt.Errorf("%w: the certificate of %.200q: %w; %s", stack.ErrUntrusted, identity(refused.UnverifiedCertificates[0]), refused.Err, remedy(refused.Err))
	}
	if isAlert(err) {
		advice := cmp.Or(checkDates(config), errors.New("its log says why, and its ms_tls_ca must have the authority of our certificate"))
		return fmt.Errorf("%w: the peer refused us: %w; %w", stack.ErrUntrusted, errors.Unwrap(err), advice)
	}
	return fmt.Errorf("%w: %w", stack.ErrUntrusted, err)
}

func isAlert(err error) bool {
	alert, ok := errors.AsType[*net.OpError](err)
	return ok && alert.Op == "remote error"
}

func remedy(err error) string {
	if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); ok && invalid.Reason == x509.Expired {
		return "renew it, or check both clocks"
	} else if ok && invalid.Reason == x509.IncompatibleUsage {
		return "a dialer's must allow clientAuth, and a listener's serverAuth"
	}
	if _, ok := errors.AsType[x509.HostnameError](err); ok {
		return "dial a name that it has, or list one in ms_tls_names"
	}
	return "to trust it, add its authority to ms_tls_ca"
}

// checkDates fails if our own certificate is not valid now.
func checkDates(config *tls.Config) error {
	if len(config.Certificates) != 1 || config.Certificates[0].Leaf == nil {
		return nil
	}
	switch leaf, now := config.Certificates[0].Leaf, time.Now(); {
	case now.After(leaf.NotAfter):
		return fmt.Errorf("our certificate expired at %s; renew it", leaf.NotAfter.Format(time.RFC3339))
	case now.Before(leaf.NotBefore):
		return fmt.Errorf("our certificate is not valid before %s; check the clock", leaf.NotBefore.Format(time.RFC3339))
	}
	return nil
}
