package rdma

import "github.com/asyncmsgr/msgr/stack"

// A Snapshot is the state of a Stack, for the admin socket. No slice is nil.
type Snapshot struct {
	Providers []ProviderInfo `json:"providers"` // in order of preference
	Devices   []DeviceInfo   `json:"devices"`   // those that connections have opened
	Sockets   []SocketInfo   `json:"sockets"`   // the queue pairs; TCP fallbacks are left out

	Credits           int `json:"credits"`
	CreditsFree       int `json:"credits_free"`
	HandshakesPending int `json:"handshakes_pending"`

	Timeouts []*TimeoutError `json:"timeouts"` // the latest, oldest first
}

// ProviderInfo says whether a provider can be used, and if not, why.
type ProviderInfo struct {
	Name    string `json:"name"`
	Usable  bool   `json:"usable"`
	Problem string `json:"problem"`
}

// DeviceInfo is an open device.
type DeviceInfo struct {
	Provider string     `json:"provider"`
	Name     string     `json:"name"`
	Pools    []PoolInfo `json:"pools"`
}

// PoolInfo counts the chunks of one pool. At rest, Total = Free + Posted + InQueue.
type PoolInfo struct {
	Name      string `json:"name"`
	ChunkSize int    `json:"chunk_size"`
	Limit     int    `json:"limit"`
	Total     int    `json:"total"` // registered so far
	Free      int    `json:"free"`
	Posted    int    `json:"posted"`  // with the device, or about to be
	InQueue   int    `json:"inqueue"` // unread, or lent and not released
}

// SocketInfo is one queue pair, with the reason for its device, port and GID.
type SocketInfo struct {
	Local    string `json:"local"`
	Peer     string `json:"peer"`
	Provider string `json:"provider"`
	Reason   string `json:"reason"`
	stack.RDMAInfo
}
