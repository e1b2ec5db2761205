package verbs

import (
	"fmt"
	"strconv"
)

// An Op is what a Request does.
type Op uint8

// The operations of a send queue.
const (
	Send    Op = iota // may be empty
	SendImm           // a Send that also carries Imm
	Read              // RDMA READ of Len bytes at RemoteAddr into Region

	// SendTrailed is SendImm for iWARP, which has no immediate data. Imm follows
	// the bytes, little-endian, and so needs room in Region or within MaxInline.
	SendTrailed
)

// TrailerSize is what SendTrailed adds to a SEND.
const TrailerSize = 4

// A Request is one entry of a send queue.
type Request struct {
	ID uint64 // given back in the Completion; never a pointer
	Op Op

	// Signalled asks for a Completion on success. A failure always has one.
	Signalled bool

	Imm uint32

	// Len is the number of bytes. They lie at Off in Region, which came from
	// Alloc or, for a Read, from the same pair's Export. If Region is nil they are
	// the pieces of Inline: any memory, copied before PostSend returns.
	Len    int
	Region *Region
	Off    int
	Inline [][]byte

	RemoteAddr uint64
	RKey       uint32
}

// A Receive is room for one SEND, in a Region that came from Alloc.
type Receive struct {
	ID       uint64
	Region   *Region
	Off, Len int
}

// A Completion ends a Request or a Receive. Unless Status is Success, only ID,
// Code and Vendor are meaningful beside it.
type Completion struct {
	ID     uint64
	Len    uint32 // of a Receive: the bytes that arrived
	Imm    uint32
	HasImm bool
	Status Status
	Code   uint8  // libibverbs' number for the status; 0 from other providers
	Vendor uint32 // the card's own code, which its maker can look up
}

// codeNames are libibverbs' names for a Code, after IBV_WC_.
var codeNames = [...]string{
	"SUCCESS", "LOC_LEN_ERR", "LOC_QP_OP_ERR", "LOC_EEC_OP_ERR", "LOC_PROT_ERR", "WR_FLUSH_ERR", "MW_BIND_ERR", "BAD_RESP_ERR",
	"LOC_ACCESS_ERR", "REM_INV_REQ_ERR", "REM_ACCESS_ERR", "REM_OP_ERR", "RETRY_EXC_ERR", "RNR_RETRY_EXC_ERR", "LOC_RDD_VIOL_ERR",
	"REM_INV_RD_REQ_ERR", "REM_ABORT_ERR", "INV_EECN_ERR", "INV_EEC_STATE_ERR", "FATAL_ERR", "RESP_TIMEOUT_ERR", "GENERAL_ERR",
}

// Fault describes a failure, in words and as the card's maker would want it.
func (c *Completion) Fault() string {
	switch {
	case c.Code == 0:
		return c.Status.String()
	case int(c.Code) < len(codeNames):
		return fmt.Sprintf("%v (IBV_WC_%s, vendor code %#x)", c.Status, codeNames[c.Code], c.Vendor)
	}
	return fmt.Sprintf("%v (status %d, vendor code %#x)", c.Status, c.Code, c.Vendor)
}

// A Status says how a request ended.
type Status uint8

// The ways in which a request ends.
const (
	Success          Status = iota
	Flushed                 // the queue pair had failed
	RetryExceeded           // the peer did not acknowledge: it is gone, or the path is
	RNRRetryExceeded        // the peer had no receive posted
	RemoteAccess            // a READ of memory that was not exported to this end
	RemoteInvalid           // the peer rejected the request, as it does a SEND too long for its receive
	LocalLength             // a SEND was too long for this receive
	LocalProtection         // the request's own memory was not registered
	DeviceError             // anything else, and on shm a peer that corrupted the ring
)

var statusNames = [...]string{
	Success:          "success",
	Flushed:          "work request flushed",
	RetryExceeded:    "transport retries exceeded",
	RNRRetryExceeded: "receiver-not-ready retries exceeded",
	RemoteAccess:     "remote access error",
	RemoteInvalid:    "request rejected by the peer",
	LocalLength:      "message longer than the posted receive",
	LocalProtection:  "local protection error",
	DeviceError:      "device error",
}

func (s Status) String() string {
	if int(s) < len(statusNames) {
		return statusNames[s]
	}
	return "status " + strconv.Itoa(int(s))
}

// An EventKind is what the stack does about an Event.
type EventKind uint8

// The kinds of asynchronous event.
const (
	OtherEvent     EventKind = iota // only counted
	PortDown                        // fails the queue pairs of Port
	PortUp                          // logged
	QueuePairFatal                  // fails the queue pair QPN
	DeviceFatal                     // the device is removed or broken, or its completion queue overran
)

// An Event is something that happened outside any request.
type Event struct {
	Kind EventKind
	Port uint8
	QPN  uint32
	Text string // the device's name for it
}
