// Package verbs defines what the RDMA stack needs from a provider: reliable connected
// queue pairs, registered memory, and one completion queue for each open device.
//
// The interfaces follow libibverbs, cut down to SEND, receive and RDMA READ. The
// providers are ibverbs (real devices), shm (processes on one host) and fake (for
// tests), and verbstest checks each against the contracts written here. The package
// also has the rules by which two ends agree on a [Route].
package verbs

import (
	"context"
	"errors"
	"net/netip"
)

// Errors that providers wrap, adding the details.
var (
	// ErrNoDevice means that the provider has nothing to run on: no library,
	// no device, or none for the address.
	ErrNoDevice = errors.New("no RDMA device")

	// ErrUnreachable means that the peer's Endpoint cannot be reached from
	// here, and that a new attempt will fare no better.
	// On shm, the peer is on another host or in another network namespace.
	ErrUnreachable = errors.New("peer unreachable")

	// ErrNoExport means that the device cannot confine memory to one peer.
	ErrNoExport = errors.New("device cannot export memory to a single peer")

	// ErrQueueFull means that a post would exceed the queue's depth.
	ErrQueueFull = errors.New("work queue full")
)

// A Provider finds and opens devices. It holds nothing that needs closing,
// and is safe for concurrent use.
type Provider interface {
	// Name is "ibverbs", "shm" or "fake".
	Name() string

	// Choose picks the path for a connection whose control socket has the
	// given local address. It is called for every connection, so that it sees
	// links and devices that came and went.
	Choose(local netip.Addr) (Path, error)

	// Open opens the device that a Path names. The stack opens each once for
	// each worker, and again after a DeviceFatal event.
	Open(device string) (Device, error)
}

// A Path is a local port and source address.
type Path struct {
	Device   string
	Port     uint8
	GIDIndex int
	Reason   string // why this device, port and GID, for an operator

	Transports Transports
	V1Index    int        // where the same GID is RoCE v1, if Transports has both versions
	Addr       netip.Addr // an IP address of the port, for rdma_cm; it may have none

	Partitions []Partition // that a connection may use, best first; only InfiniBand has any
	PKeyIndex  int         // for a peer that names no partition
}

// A Device yields the completions of all its queue pairs as one queue. One
// goroutine at a time calls Poll or Wait, not always the same one. Everything
// else may run beside them and beside each other. Poll, Wait and the posting
// methods allocate nothing, and cost no more for queue pairs that are idle.
type Device interface {
	Limits() Limits

	// Alloc is [Domain.Alloc] for the queue pairs that have no Domain of their own.
	Alloc(n int) (*Region, error)

	// NewDomain returns a Domain for one queue pair on path.
	NewDomain(path Path) (Domain, error)

	// NewQueuePair returns a queue pair that takes receives but is not yet
	// connected. It fails if the completion queue could then overflow, counting
	// what closed queue pairs may have left in it.
	NewQueuePair(QueuePairConfig) (QueuePair, error)

	// Poll fills dst with completions and never waits. It returns less than
	// len(dst) only if there were no more. An error means a dead device.
	Poll(dst []Completion) (int, error)

	// Wait parks in the runtime's poller until Poll may have something, or Wake
	// is called. It may return early. The caller has just seen Poll return 0;
	// nothing that completes after that Poll may be slept through. A provider
	// that cannot look without polling returns at once from the call that arms.
	Wait() error

	// Wake makes the current Wait return, or the next if there is none.
	// It never blocks, and does nothing after Close.
	Wake()

	// Events yields asynchronous events, already acknowledged to the device.
	// It is nil on a provider that has none. Close does not wait for a reader.
	Events() <-chan Event

	// Close follows the Close of every queue pair and Domain, and the last Poll and Wait,
	// and returns also when the device is gone. Regions stay mapped until Free.
	Close() error
}

// A Domain is a protection domain: its queue pairs can use its memory and no other.
type Domain interface {
	// Alloc returns n bytes of page-aligned memory that the Domain's queue pairs
	// may send from, receive into and READ into, and no peer can read.
	// There is no way to register Go memory. If pinning fails, the error gives
	// the bytes asked for and the limit in force.
	Alloc(n int) (*Region, error)

	// Close follows the Close of its queue pairs. Regions stay mapped until Free.
	Close() error
}

// Limits says what a device can do.
type Limits struct {
	MaxDepth int // requests in one send or receive queue

	// MaxReads is how many READs are worth having in flight on a queue pair.
	// It is 1 where a READ is a copy made inside PostSend: the stack then pulls
	// each piece just before its use, while it is still in the cache.
	MaxReads int

	// ReadsAnywhere says that a READ's Region need only have Mem, which may be any memory.
	ReadsAnywhere bool

	// ExportsNeedDomain says that the device cannot tie a key to one queue pair,
	// so only a queue pair with a Domain of its own can Export. It may become true.
	ExportsNeedDomain bool

	// Pinnable is the memlock limit in bytes, or 0 if none applies.
	Pinnable int64
}

// QueuePairConfig sizes a queue pair.
type QueuePairConfig struct {
	Path Path

	// Domain is this queue pair's own, or nil. On iWARP a READ needs one, since
	// its answer arrives as a remote write, which opens the memory to the peer.
	Domain Domain

	// SendDepth bounds the requests posted and not known to be complete. One
	// that is not signalled counts until a later one's completion is polled.
	SendDepth int
	RecvDepth int

	MaxSend int // the longest SEND that this end will post
}

// A QueuePair is one end of a reliable connection.
//
// The caller makes one call at a time on it, though one Export may run beside
// the posts, and Poll and Wait beside anything. Each queue completes in order.
// A SEND completes once it lies in the peer's posted receive; with none posted it
// waits, as RNRRetryCount allows. On iWARP it completes once TCP has it, perhaps
// before an earlier READ does, and one that finds no receive fails the connection.
// The first error fails the queue pair. Requests then outstanding, signalled or
// not, complete as Flushed, except that some devices drop posted receives
// silently. When the peer fails or closes, this end learns of it at the latest
// by its next SEND, and first receives every SEND that had reached it.
type QueuePair interface {
	// Endpoint is what the peer needs in order to connect.
	Endpoint() Endpoint

	// MaxInline is the most that a Request may carry in Inline. A provider that
	// copies every SEND anyway gives MaxSend, which saves the stack a copy.
	MaxInline() int

	// Connect takes the queue pair to ready-to-send. It never waits for the
	// peer. The listener's end calls it first, and the dialer's end only after
	// that call has returned.
	Connect(remote Endpoint, link Link) error

	// Established finishes what Connect could not do alone, and precedes the
	// first PostSend and Export. It is called once both ends' Connect returned,
	// on the dialer's end first, and must not wait for the peer's Established.
	Established(ctx context.Context) error

	// PostSend and PostRecv post a chain in one crossing, and keep nothing of
	// the slice. An error may leave part of the chain posted, so the caller
	// gives the queue pair up. On a failed one they flush or return an error.
	PostSend([]Request) error
	PostRecv([]Receive) error

	// Export returns n bytes of zeroed, page-aligned memory that this pair's
	// peer, and no other, may READ once it has received a SEND posted after this
	// call. It never waits for the peer, and uses none of SendDepth. If the device
	// fails or flushes it later, there is a completion with the Link's ExportID.
	// The stack calls it at most MaxExports times on a queue pair, and frees
	// these Regions only after Close. It may be slow, and delays no post.
	Export(n int) (*Region, error)

	// Fail stops both queues and ends the peer's access. Whatever had arrived
	// in a posted receive, or on shm could have, is still given by Poll, before
	// Poll next comes up short.
	Fail()

	// Close is legal at any time. When it returns, the device no longer touches
	// the memory of any request. Poll may still give completions of this pair.
	Close() error
}

// A DirectSender is a QueuePair that can finish a SEND inside the call, which
// saves the completion and all that the caller would keep until then.
type DirectSender interface {
	// TrySend delivers the n bytes of pieces, in order with the posted requests, if
	// it can without waiting. The SEND uses none of SendDepth and has no completion.
	// After false nothing was sent, and PostSend will hold it or report the fault.
	TrySend(op Op, imm uint32, pieces [][]byte, n int) bool
}

// PinnedPerWorker is the part of a memlock limit that each worker on a device
// needs, for its completion queue and for pools that are worth having.
const PinnedPerWorker = 8 << 20

// WorkersWithin returns how many of a stack's workers may open a device that
// has this Limits.Pinnable. It is at least 1.
func WorkersWithin(pinnable int64, workers int) int {
	if pinnable != 0 {
		workers = int(min(int64(workers), pinnable/PinnedPerWorker))
	}
	return max(workers, 1)
}

// MaxExports bounds the Regions exported on one queue pair.
const MaxExports = 64

// SharedMemoryLID is the LID of every shm Endpoint. No port has it.
const SharedMemoryLID = 0xffff

// An Endpoint addresses a queue pair. All but MTU, MaxReads and Reach fits Ceph's
// handshake, so a provider must find its peer from those fields alone: to shm,
// GID is 16 opaque bytes. A remote Endpoint is whatever the peer sent.
type Endpoint struct {
	LID uint16
	QPN uint32 // 24 bits, never 0
	PSN uint32 // 24 bits
	GID [16]byte

	MTU      int // the port's active MTU in bytes, 256 to 4096
	MaxReads int // READs that it can both issue and serve at once; at least 1
	Reach    Reach
}

// A Link holds the attributes of a connection. shm needs only the first.
type Link struct {
	Dialer bool // this end dialled, so it is the second to Connect

	ExportID uint64
	Route    Route

	MTU           int // bytes; the same at both ends
	MaxReads      int // max_rd_atomic and max_dest_rd_atomic
	ServiceLevel  uint8
	TrafficClass  uint8
	HopLimit      uint8
	AckTimeout    uint8 // 4.096 us << AckTimeout
	RetryCount    uint8
	RNRRetryCount uint8 // 7 is for ever
	MinRNRTimer   uint8
}

// A Region is registered memory.
type Region struct {
	Mem  []byte
	Addr uint64 // what names Mem[0] in a work request, the peer's READ included
	LKey uint32
	RKey uint32 // of exported memory only

	// Free unmaps Mem. It is called once, on any goroutine, when no request
	// uses the Region; that may be long after the device's Close.
	Free func() error
}
