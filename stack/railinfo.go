package stack

// RailsInfo describes a socket that is striped over several links.
type RailsInfo struct {
	Rails []RailInfo `json:"rails"`

	// ReorderBytes have arrived, and wait for earlier bytes on another rail.
	ReorderBytes int `json:"reorder_bytes"`
}

// RailInfo describes one pair of addresses between two hosts.
type RailInfo struct {
	Local  string `json:"local"`  // an IP address
	Remote string `json:"remote"` // an IP address and port
	Subnet string `json:"subnet"` // empty for a dialled path that is no rail

	// State is "up", "joining", "down", "avoided" (connected, but unused until
	// it has been well for a while) or "standby" (the dialled path, if it is no rail).
	State string `json:"state"`

	// Health is 1000 for a rail without recent faults. Each fault takes 125 off.
	Health int    `json:"health"`
	Fault  string `json:"fault"` // the latest, if any

	SentBytes     uint64 `json:"sent_bytes"`
	ReceivedBytes uint64 `json:"received_bytes"`
	ResentBytes   uint64 `json:"resent_bytes"` // of SentBytes, those that a failed rail had been given first
	Failures      uint64 `json:"failures"`

	Socket *Status `json:"socket"` // nil while the rail has none
}
