package stack

// A Status describes the transport under one [Socket] and its current state.
type Status struct {
	// Stack names the kind of Stack, such as "posix" or "rdma".
	Stack string `json:"stack"`

	// Provider names what carries the bytes, such as "tcp", "shm" or "ibverbs".
	Provider string `json:"provider"`

	// Reason explains why this provider was chosen, if there was a choice.
	Reason string `json:"reason"`

	// Router is the address of the router that relays the stream, if any.
	Router string `json:"router"`

	// Identity is the peer's authenticated name, for example from its TLS certificate.
	// A Stack may set it only if it also encrypts the stream.
	Identity string `json:"identity"`

	// TCP is nil unless the socket uses TCP and the kernel reports its state.
	TCP *TCPInfo `json:"tcp_info"`

	// RDMA is nil unless the socket uses RDMA.
	RDMA *RDMAInfo `json:"rdma"`

	// Rails is nil unless the socket is striped over several links. The other
	// fields then describe the rail that carries small messages.
	Rails *RailsInfo `json:"rails,omitempty"`
}

// A Cause classifies a [Finding]. Its values are stable, so programs and alerts can
// match on them.
type Cause string

// The causes that the messenger and the bundled stacks report. docs/why-did-it-stop.md
// says what to do about each.
const (
	HandlerSlow            Cause = "handler_slow"             // a handler in this process is not keeping up
	PeerNotReading         Cause = "peer_not_reading"         // a peer is not reading what this process sends
	PeerStalledMidMessage  Cause = "peer_stalled_mid_message" // a peer stopped in the middle of a message
	RxChunksHeld           Cause = "rx_chunks_held"           // this process is not reading, or not releasing, RDMA receive buffers
	RxPoolExhausted        Cause = "rx_pool_exhausted"        // the memory for receiving has reached its limit
	NoCredits              Cause = "no_credits"               // a write is waiting for RDMA credits or send buffers
	CompletionsLate        Cause = "completions_late"         // RDMA work requests are not completing
	RouterBuffersExhausted Cause = "router_buffers_exhausted" // streams are waiting for a router's buffers
	HandshakesPending      Cause = "handshakes_pending"       // incoming connections are stuck in their handshakes
	Reconnecting           Cause = "reconnecting"             // a lossless connection is down and waiting to resume
	CallsUnanswered        Cause = "calls_unanswered"         // calls from this process are getting no replies
	RequestsHeld           Cause = "requests_held"            // this process has accepted requests and not replied
	Deadlock               Cause = "deadlock"                 // handlers are waiting for each other in a cycle
	SendBudgetExhausted    Cause = "send_budget_exhausted"    // the data queued on all connections has reached its limit
	NetworkLosing          Cause = "network_losing"           // TCP is losing packets on the path to a peer
	NetworkSlow            Cause = "network_slow"             // the network, not the peer, is what limits the traffic
	DialFailing            Cause = "dial_failing"             // dials to an address keep failing
	DescriptorsExhausted   Cause = "descriptors_exhausted"    // the process has run out of file descriptors
	RailDown               Cause = "rail_down"                // one link of a multi-rail connection has failed
)

// A Finding describes a stall that is in progress: its cause, the peer involved, and
// what to do about it.
type Finding struct {
	Cause Cause `json:"cause"`

	// Peer is the remote address of the socket involved. It is empty if the stall is
	// not specific to one peer.
	Peer string `json:"peer"`

	// AgeSeconds is how long the stall has lasted.
	AgeSeconds float64 `json:"age_seconds"`

	// Detail describes the stall for a person, with the relevant numbers.
	Detail string `json:"detail"`

	// Advice suggests what to check or change.
	Advice string `json:"advice"`

	// WaitsFor is set when this process waits for another, which may itself be waiting
	// for a third. It is the address of the last process known in that chain.
	WaitsFor string `json:"waits_for,omitempty"`

	// Hops is the length of the chain to WaitsFor: 1 for a direct peer.
	Hops int `json:"hops,omitempty"`
}

// Diagnoser is an optional interface for a [Stack] that can explain why its traffic
// has stopped. A messenger reports its stack's findings along with its own.
type Diagnoser interface {
	// Diagnose returns the stalls that have lasted at least a second. A healthy Stack
	// returns none, even under full load. Diagnose must not block while traffic is
	// stalled, and must be cheap enough to call several times a second.
	Diagnose() []Finding
}
