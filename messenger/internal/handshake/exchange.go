package handshake

import (
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"io"
	"slices"

	"github.com/asyncmsgr/msgr/internal/auth"
	"github.com/asyncmsgr/msgr/internal/denc"
	"github.com/asyncmsgr/msgr/messenger/internal/msgr2"
	"github.com/asyncmsgr/msgr/stack"
)

// The largest frame of a handshake. A dialer gets tickets, which hold its caps.
const (
	listenerFrameLimit = 4 << 10
	dialerFrameLimit   = 256 << 10
)

// The errors of AUTH_BAD_METHOD are Linux's on every platform.
const (
	errnoAccess       = -13
	errnoNotSupported = -95
)

// A Result is a socket on which IDENT may follow.
type Result struct {
	Framer   *msgr2.Framer
	PeerType uint8
	SeenAs   denc.Addr // our address, as the peer's HELLO gave it

	// Entity is the name whose key the dialer proved. It is empty without
	// cephx, and at the dialer, to which a listener proves no name of its own.
	Entity   string
	Identity string // the name in the peer's certificate, as the stack verified it
	PeerRun  uint64 // differs for each run of the peer; 0 if it does not say
	GlobalID uint64 // the dialer's
	Method   Method
	Mode     Mode

	Credential *Credential // nil unless the dialer logged in with a key

	msgr2.Format
	Extended bool // the peer is this library too

	wallet  *auth.Wallet
	granted *auth.Credentials
}

// Confirm keeps the global id and tickets that a monitor granted. Call it once
// the peer has answered IDENT or RECONNECT: only that shows that our signature
// was good, and so that the grant arrived as it was sent.
func (r *Result) Confirm() {
	if r.granted != nil {
		r.wallet.Store(*r.granted)
	}
}

// A transcript records both directions of a socket, to be signed.
type transcript struct {
	socket         io.ReadWriter
	sent, received []byte
	ended          bool
}

func (t *transcript) Read(p []byte) (int, error) {
	n, err := t.socket.Read(p)
	if !t.ended {
		t.received = append(t.received, p[:n]...)
	}
	return n, err
}

func (t *transcript) Write(p []byte) (int, error) {
	if !t.ended {
		t.sent = append(t.sent, p...)
	}
	return t.socket.Write(p)
}

// An exchange is one handshake in progress.
type exchange struct {
	*Result
	wire       *transcript
	frameLimit int

	// Of the login, if there was one.
	keyName string
	key     auth.Key
}

// greet exchanges banners and HELLOs.
func (h *Handshaker) greet(socket stack.Socket, peer denc.Addr, frameLimit int) (*exchange, error) {
	x := &exchange{Result: &Result{wallet: &h.wallet}, wire: &transcript{socket: socket}, frameLimit: frameLimit}
	features, err := exchangeBanners(x.wire, h.supported)
	if err != nil {
		return nil, err
	}
	x.Revision1, x.Extended = features&featureRevision1 != 0, features&featureExtended != 0
	x.Windows = x.Extended && features&featureWindows != 0
	x.NoDataSum, x.Unchecked = x.Extended && features&featureNoDataSum != 0, !x.Extended && h.supported&featureNoDataSum != 0
	x.Framer = msgr2.NewFramer(x.wire, x.Format, &h.memory)
	hello := denc.AppendAddr([]byte{h.ownType}, peer)
	if x.Windows {
		hello = denc.AppendU64(hello, h.run)
	}
	if err := x.Framer.WriteFrame(msgr2.TagHello, hello); err != nil {
		return nil, err
	}
	_, d, err := x.read(msgr2.TagHello)
	if err != nil {
		return nil, err
	}
	x.PeerType, x.SeenAs, x.Identity = d.U8(), d.Addr(), socket.Status().Identity
	if x.Windows {
		x.PeerRun = d.U64()
	}
	return x, malformed("HELLO", d.Err())
}

// read returns the next frame, which must have one of the tags.
func (x *exchange) read(tags ...msgr2.Tag) (msgr2.Tag, *denc.Decoder, error) {
	tag, payload, err := x.Framer.ReadFrame(x.frameLimit)
	switch {
	case errors.Is(err, msgr2.ErrChecksum) || errors.Is(err, msgr2.ErrMalformed) || errors.Is(err, msgr2.ErrTooLarge):
		return 0, nil, &Error{Malformed, err}
	case err != nil:
		return 0, nil, midHandshake(err)
	case !slices.Contains(tags, tag):
		return 0, nil, refusal(Malformed, "a frame with tag %d, want one of %d", tag, tags)
	}
	return tag, denc.NewDecoder(payload), nil
}

func malformed(frame string, err error) error {
	if err == nil {
		return nil
	}
	return refusal(Malformed, "%s: %w", frame, err)
}

// protect ends the transcript and enters the chosen mode. It returns the
// signature to send and the one to expect.
func (x *exchange) protect(session auth.Session, isServer bool) (ours, theirs []byte, err error) {
	ours, theirs = make([]byte, sha256.Size), make([]byte, sha256.Size)
	if session.Key != nil {
		ours, theirs = session.Key.Sign(x.wire.received), session.Key.Sign(x.wire.sent)
	}
	*x.wire = transcript{socket: x.wire.socket, ended: true}
	if x.Mode == ModeSecure {
		err = malformed("AUTH_DONE", x.Framer.Secure(session.Secret, isServer))
	}
	return ours, theirs, err
}

func (x *exchange) checkSignature(want []byte) error {
	const cause = "the handshake was changed or replayed on its way; look for a faulty or hostile hop"
	_, d, err := x.read(msgr2.TagAuthSignature)
	if refused, ok := errors.AsType[*Error](err); ok && x.Method == MethodCephx {
		return refusal(BadSignature, "%s: %w", cause, refused.Err)
	}
	if err == nil && !hmac.Equal(d.Bytes(d.Len()), want) {
		return refusal(BadSignature, cause)
	}
	return err
}

func appendU32s[T ~uint32](b []byte, list []T) []byte {
	return denc.AppendList(b, list, func(b []byte, v T) []byte { return denc.AppendU32(b, uint32(v)) })
}

// readU32s keeps only the start of a long list, which would otherwise fill a log line.
func readU32s[T ~uint32](d *denc.Decoder) []T {
	const most = 8
	list := denc.List(d, func(d *denc.Decoder) T { return T(d.U32()) })
	return list[:min(len(list), most)]
}
