package stack

// RDMAInfo is the state of one queue pair.
type RDMAInfo struct {
	Dialect  string `json:"dialect"` // "native" or "ceph"
	State    string `json:"state"`   // "open", "closing" or "closed"
	Device   string `json:"device"`
	Port     int    `json:"port"`
	GIDIndex int    `json:"gid_index"`
	QPN      uint32 `json:"qpn"`
	PeerQPN  uint32 `json:"peer_qpn"`

	// What the two ends agreed on, and what follows from it. The ceph dialect
	// has no credits, so there all credit values are 0.
	MTU             int `json:"mtu"`
	ChunkSize       int `json:"chunk_size"`
	PeerCredits     int `json:"peer_credits"`
	PeerCreditsHiw  int `json:"peer_credits_hiw"`
	ConcurrentSends int `json:"concurrent_sends"`

	SendCredits     int `json:"send_credits"`      // records that this end may send now
	SendCreditsMin  int `json:"send_credits_min"`  // the fewest there have been
	PeerSendCredits int `json:"peer_send_credits"` // granted to the peer, and not yet seen spent
	CreditsOwed     int `json:"credits_owed"`      // earned by reading, and not yet returned
	SendsInFlight   int `json:"sends_in_flight"`   // posted, and not known to be complete
	OffersPending   int `json:"offers_pending"`    // large pieces that the peer has yet to pull

	UnreadChunks  int   `json:"unread_chunks"`
	UnreadBytes   int64 `json:"unread_bytes"`
	LentChunks    int   `json:"lent_chunks"` // given out by ReadBuffers, and not released
	ExportedBytes int64 `json:"exported_bytes"`

	WaitingFor       string  `json:"waiting_for"` // the queue that a write is blocked in, if any
	WaitingSeconds   float64 `json:"waiting_seconds"`
	LastHeardSeconds float64 `json:"last_heard_seconds"`
	Fault            string  `json:"fault"` // why the queue pair failed, if it did
}
