package stack

// A Status says what a socket runs on, and how that is doing.
type Status struct {
	Stack    string `json:"stack"`    // such as "posix" or "rdma"
	Provider string `json:"provider"` // what moves the bytes: "tcp", "shm", "ibverbs"
	Reason   string `json:"reason"`   // why this provider, where there was a choice
	Router   string `json:"router"`   // the router that relays the stream, if any

	// Identity is the name that the peer proved to the stack, as by a certificate.
	// Only a stack that also encrypts may set it.
	Identity string `json:"identity"`

	TCP  *TCPInfo  `json:"tcp_info"` // nil unless the bytes travel by TCP
	RDMA *RDMAInfo `json:"rdma"`     // nil unless the bytes travel by RDMA

	// Rails is nil unless the socket is striped over several links. The other
	// fields then describe the rail that carries small messages.
	Rails *RailsInfo `json:"rails,omitempty"`
}

// A Cause is a reason why traffic stops.
type Cause string

// The causes that the messenger and the bundled stacks report.
const (
	HandlerSlow            Cause = "handler_slow"
	PeerNotReading         Cause = "peer_not_reading"
	PeerStalledMidMessage  Cause = "peer_stalled_mid_message"
	RxChunksHeld           Cause = "rx_chunks_held"
	RxPoolExhausted        Cause = "rx_pool_exhausted"
	NoCredits              Cause = "no_credits"
	CompletionsLate        Cause = "completions_late"
	RouterBuffersExhausted Cause = "router_buffers_exhausted"
	HandshakesPending      Cause = "handshakes_pending"
	Reconnecting           Cause = "reconnecting"
	CallsUnanswered        Cause = "calls_unanswered"
	RequestsHeld           Cause = "requests_held"
	Deadlock               Cause = "deadlock"
	SendBudgetExhausted    Cause = "send_budget_exhausted"
	NetworkLosing          Cause = "network_losing"
	NetworkSlow            Cause = "network_slow"
	DialFailing            Cause = "dial_failing"
	DescriptorsExhausted   Cause = "descriptors_exhausted"
	RailDown               Cause = "rail_down"
)

// A Finding is one stall that is going on now.
type Finding struct {
	Cause      Cause   `json:"cause"`
	Peer       string  `json:"peer"` // the socket's remote address; empty if no one peer is to blame
	AgeSeconds float64 `json:"age_seconds"`
	Detail     string  `json:"detail"` // the numbers, as a sentence
	Advice     string  `json:"advice"` // what to do

	// If the stall is a wait for another process, WaitsFor is the address of the
	// last one that the wait was followed to, and Hops how far away that is.
	WaitsFor string `json:"waits_for,omitempty"`
	Hops     int    `json:"hops,omitempty"`
}

// A Diagnoser is a Stack that can say why its traffic stopped.
// A messenger adds its stack's findings to its own.
type Diagnoser interface {
	// Diagnose returns the stalls that have lasted a second or more: none
	// when all is well, under full load too. It answers while traffic is
	// stuck, and is cheap enough to call several times a second.
	Diagnose() []Finding
}
