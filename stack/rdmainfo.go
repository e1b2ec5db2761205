package stack

// RDMAInfo is the state of one queue pair.
type RDMAInfo struct {
	Device string `json:"device"`
}
