package stack

// TCPInfo is the kernel's view of a TCP connection.
type TCPInfo struct {
	State string `json:"state"`
}
