package wire

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/bits"
	"net/netip"
	"strings"
	"unicode"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
)

const (
	// Notice starts a line of text for a peer that expected plain TCP.
	// A messenger that finds it in place of a banner shows the line.
	Notice = "msgr-rdma: "

	// DialerGreeting opens the native dialect. It is a Notice, so that a
	// listener on the wrong stack can say what dialled it.
	DialerGreeting = Notice + "the dialer uses ms_type=async+rdma\n"

	// ListenerGreeting answers it.
	ListenerGreeting = "msgr-rdma\n"

	// Version is the newest version of the native dialect.
	Version = 1

	// The range of Hello.ChunkSize.
	MinChunkSize = 1 << 10
	MaxChunkSize = 1 << 20

	// ShortReceive is the size of the receives that an elastic window starts with.
	ShortReceive = MinChunkSize

	maxBody = 4096
)

// A Step is the type of a handshake message.
type Step uint8

// The steps. The last three carry a reason as text.
const (
	StepHello  Step = 1
	StepReady  Step = 2
	StepRefuse Step = 3
	StepUseTCP Step = 4

	// StepDeadPath is a Refuse that the dialer may remember. It answers only a Hello with Proof.
	StepDeadPath Step = 5
)

// A Message is one message of the native handshake.
type Message struct {
	Step Step
	Body []byte
}

// Send writes m in one piece. A Body that is too long is cut.
func (m Message) Send(w io.Writer) error {
	body := m.Body[:min(len(m.Body), maxBody)]
	p := binary.LittleEndian.AppendUint16([]byte{byte(m.Step)}, uint16(len(body)))
	_, err := w.Write(append(p, body...))
	return err
}

// ReadMessage reads one Message and nothing past it.
func ReadMessage(r io.Reader) (Message, error) {
	var head [3]byte
	if _, err := io.ReadFull(r, head[:]); err != nil {
		return Message{}, err
	}
	step, n := Step(head[0]), binary.LittleEndian.Uint16(head[1:])
	if step < StepHello || step > StepDeadPath || n > maxBody {
		return Message{}, fmt.Errorf("malformed handshake: a message of type %d and %d bytes", step, n)
	}
	m := Message{Step: step, Body: make([]byte, n)}
	_, err := io.ReadFull(r, m.Body)
	return m, err
}

// Text returns a peer's bytes as one line that is safe to print.
func Text(p []byte) string {
	return strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return ' '
		}
		return r
	}, string(p))
}

// A Hello proposes a queue pair, or answers with the agreed values.
type Hello struct {
	Version   int
	Provider  string
	Window    int
	ChunkSize int
	Elastic   bool // windows start small, and follow the traffic
	Proof     bool // the path is tried before the connection is ready
	NoOffers  bool // this end cannot pull
	Endpoint  verbs.Endpoint
	Callback  Callback
}

// A Callback is where the listener awaits the dialer's call, if they use rdma_cm.
type Callback struct {
	Addr  netip.AddrPort
	Token verbs.Token
}

// helloLayout is a Hello as it lies on the wire.
type helloLayout struct {
	Version   uint8
	Window    uint8
	MaxReads  uint8
	Features  uint8 // unknown bits are ignored
	ChunkSize uint32
	MTU, LID  uint16
	QPN, PSN  uint32
	GID       [16]byte
	Provider  [12]byte
}

// reachLayout follows helloLayout. Older peers omit it, and newer ones may append more.
type reachLayout struct {
	Transports verbs.Transports
	Needs      uint8 // unknown bits are ignored
	CallPort   uint16
	CallAddr   [16]byte
	Token      verbs.Token
	PKeys      verbs.PKeys
}

// The bits of Features.
const (
	elasticFeature = 1 << iota
	proofFeature
	noOffersFeature
)

// The bits of Needs.
const (
	needsGRH = 1 << iota
	needsCM
)

func bit(set bool, mask uint8) uint8 {
	if set {
		return mask
	}
	return 0
}

// Message encodes h.
func (h Hello) Message() Message {
	e := h.Endpoint
	l := helloLayout{
		Version: uint8(h.Version), Window: uint8(h.Window), MaxReads: uint8(min(e.MaxReads, 255)),
		ChunkSize: uint32(h.ChunkSize), MTU: uint16(e.MTU), LID: e.LID, QPN: e.QPN, PSN: e.PSN, GID: e.GID,
		Features: bit(h.Elastic, elasticFeature) | bit(h.Proof, proofFeature) | bit(h.NoOffers, noOffersFeature),
	}
	copy(l.Provider[:], h.Provider)
	r := reachLayout{
		Transports: e.Reach.Transports, Needs: bit(e.Reach.NeedsGRH, needsGRH) | bit(e.Reach.NeedsCM, needsCM), PKeys: e.Reach.PKeys,
		CallPort: h.Callback.Addr.Port(), CallAddr: h.Callback.Addr.Addr().As16(), Token: h.Callback.Token,
	}
	body, _ := binary.Append(nil, binary.LittleEndian, &l) // fails only for a type of no fixed size
	body, _ = binary.Append(body, binary.LittleEndian, &r)
	return Message{Step: StepHello, Body: body}
}

// ParseHello decodes the body of a StepHello, and checks every range.
func ParseHello(body []byte) (Hello, error) {
	var l helloLayout
	n, err := binary.Decode(body, binary.LittleEndian, &l)
	if err != nil {
		return Hello{}, fmt.Errorf("malformed hello of %d bytes", len(body))
	}
	switch {
	case l.Version == 0 || l.Window == 0 || l.MaxReads == 0:
		return Hello{}, errors.New("malformed hello: its version, window or read depth is 0")
	case l.ChunkSize < MinChunkSize || l.ChunkSize > MaxChunkSize:
		return Hello{}, fmt.Errorf("malformed hello: a chunk size of %d", l.ChunkSize)
	case l.MTU < 256 || l.MTU > 4096 || bits.OnesCount16(l.MTU) != 1:
		return Hello{}, fmt.Errorf("malformed hello: an MTU of %d", l.MTU)
	}
	h := Hello{
		Version: int(l.Version), Window: int(l.Window), ChunkSize: int(l.ChunkSize),
		Elastic: l.Features&elasticFeature != 0, Proof: l.Features&proofFeature != 0, NoOffers: l.Features&noOffersFeature != 0,
		Provider: strings.TrimSpace(Text(l.Provider[:])),
		Endpoint: verbs.Endpoint{LID: l.LID, QPN: l.QPN, PSN: l.PSN, GID: l.GID, MTU: int(l.MTU), MaxReads: int(l.MaxReads)},
	}
	var r reachLayout
	if _, err := binary.Decode(body[n:], binary.LittleEndian, &r); err == nil {
		h.Endpoint.Reach = verbs.Reach{Transports: r.Transports, NeedsGRH: r.Needs&needsGRH != 0, NeedsCM: r.Needs&needsCM != 0, PKeys: r.PKeys}
	}
	if r.CallPort != 0 {
		h.Callback = Callback{netip.AddrPortFrom(netip.AddrFrom16(r.CallAddr).Unmap(), r.CallPort), r.Token}
	}
	return h, checkEndpoint(h.Endpoint)
}

func checkEndpoint(e verbs.Endpoint) error {
	if e.QPN == 0 || e.QPN >= 1<<24 || e.PSN >= 1<<24 {
		return fmt.Errorf("malformed handshake: queue pair %#x with sequence number %#x", e.QPN, e.PSN)
	}
	return nil
}
