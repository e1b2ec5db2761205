package stack

// RDMAInfo is the state of one RDMA connection (a queue pair). Package rdma explains
// chunks, credits and offers.
type RDMAInfo struct {
	Dialect  string `json:"dialect"` // "native" or "ceph"
	State    string `json:"state"`   // "open", "closing" or "closed"
	Device   string `json:"device"`
	Port     int    `json:"port"`
	GIDIndex int    `json:"gid_index"`
	QPN      uint32 `json:"qpn"` // queue pair number
	PeerQPN  uint32 `json:"peer_qpn"`

	// The settings negotiated with the peer, and those derived from them. The ceph
	// dialect has no credits, so it reports 0 for all credit values.
	MTU             int `json:"mtu"`              // in bytes
	ChunkSize       int `json:"chunk_size"`       // in bytes
	PeerCredits     int `json:"peer_credits"`     // the largest window, in chunks
	PeerCreditsHiw  int `json:"peer_credits_hiw"` // credits owed that trigger an explicit return
	ConcurrentSends int `json:"concurrent_sends"` // the limit on SendsInFlight

	SendCredits     int `json:"send_credits"`      // sends that this end may post now
	SendCreditsMin  int `json:"send_credits_min"`  // low-water mark of SendCredits
	PeerSendCredits int `json:"peer_send_credits"` // sends that the peer may post, as far as this end knows
	CreditsOwed     int `json:"credits_owed"`      // freed by reading but not yet returned to the peer
	SendsInFlight   int `json:"sends_in_flight"`   // posted but not known to be complete
	OffersPending   int `json:"offers_pending"`    // large buffers that the peer has yet to fetch by RDMA READ

	UnreadChunks  int   `json:"unread_chunks"` // received but not yet read
	UnreadBytes   int64 `json:"unread_bytes"`
	LentChunks    int   `json:"lent_chunks"`    // returned by ReadBuffers but not yet released
	ExportedBytes int64 `json:"exported_bytes"` // memory that the peer can read directly

	WaitingFor       string  `json:"waiting_for"`        // the rdma.Queue that a write is blocked in, if any
	WaitingSeconds   float64 `json:"waiting_seconds"`    // how long that write has been blocked
	LastHeardSeconds float64 `json:"last_heard_seconds"` // time since anything arrived from the peer
	Fault            string  `json:"fault"`              // why the queue pair failed, if it did
}
