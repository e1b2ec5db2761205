package rdma

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"time"

	"github.com/asyncmsgr/msgr/internal/workers"
	"github.com/asyncmsgr/msgr/perfcounters"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/credit"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/wire"
)

// Values for [Options.Provider]. A socket's Status reports the provider in use by the
// same names.
const (
	ProviderAuto    = "auto"    // a device if both ends have one, otherwise shared memory
	ProviderIBVerbs = "ibverbs" // RDMA devices, through libibverbs
	ProviderShm     = "shm"     // shared memory, between processes on one host
)

// Values for [Options.Dialect].
const (
	DialectNative = "native" // this package's protocol, with credits and RDMA READ
	DialectCeph   = "ceph"   // the protocol of Ceph's ms_type=async+rdma, which has neither
)

// Options configures a [Stack]. The zero value works: a zero field or nil pointer
// selects the default. The names in parentheses are the matching options in package
// config.
type Options struct {
	// Provider selects what carries the data: ProviderAuto, ProviderIBVerbs or
	// ProviderShm. It defaults to ProviderAuto. (ms_async_rdma_provider)
	Provider string

	// Dialect is the protocol that Dial speaks: DialectNative or DialectCeph. It
	// defaults to DialectNative. A listener accepts both. (ms_async_rdma_dialect)
	Dialect string

	// Fallback lets a connection use TCP, on the same port, when RDMA cannot work.
	// Both ends must set it, unless the other end uses plain TCP.
	// (ms_async_rdma_fallback)
	Fallback bool

	// DeviceName restricts connections to one device, such as "mlx5_0". By default the
	// device is chosen from each connection's local address.
	// (ms_async_rdma_device_name)
	DeviceName string

	// PortNum restricts connections to one port, numbered from 1. By default it is
	// chosen like the device. (ms_async_rdma_port_num)
	PortNum int

	// GIDIndex selects an entry in the port's GID table. By default it is chosen like
	// the device, preferring RoCE v2. (ms_async_rdma_gid_idx)
	GIDIndex *int

	// PKey selects the InfiniBand partition; the membership bit is ignored. It
	// defaults to the partition of the local address's interface, or else the first
	// one that both ports share. (ms_async_rdma_pkey)
	PKey int

	// CM connects queue pairs through rdma_cm even on devices that do not need it.
	// iWARP devices always use rdma_cm. Set CM to talk to Ceph daemons that have this
	// option set. (ms_async_rdma_cm)
	CM bool

	// BufferSize is the size of a chunk in bytes, from 1 KiB to 1 MiB. It defaults to
	// 16 KiB. A connection uses the smaller of its two ends' sizes.
	// (ms_async_rdma_buffer_size)
	BufferSize int

	// SendBuffers limits the send chunks that each worker registers on a device. The
	// pool grows and shrinks with demand. It defaults to 1024.
	// (ms_async_rdma_send_buffers)
	SendBuffers int

	// ReceiveBuffers is the same limit for receive chunks, of which a busy connection
	// keeps up to PeerCredits + 4 posted. Quiet connections post 1 KiB receives from a
	// separate pool, which is limited to the same number of bytes. It defaults to
	// 65536. (ms_async_rdma_receive_buffers)
	ReceiveBuffers int

	// InlineThreshold is the size in bytes of the largest buffer that is sent in
	// chunks. The peer fetches larger ones with RDMA READ. It defaults to 32 KiB.
	// (ms_async_rdma_inline_threshold)
	InlineThreshold int

	// Polling is the longest that a worker busy-polls its completion queue before it
	// sleeps. It polls for more than 200 µs only while that is measured to speed up
	// traffic. It defaults to 10 ms; a negative value disables polling.
	// (ms_async_rdma_polling_us)
	Polling time.Duration

	// ServiceLevel is the InfiniBand service level, from 0 to 15. Some RoCE cards use
	// it as the Ethernet priority. It defaults to 3. (ms_async_rdma_sl)
	ServiceLevel *int

	// DSCP is the traffic class, from 0 to 255. As in Ceph it is the whole byte, so
	// four times the DSCP code point. It defaults to 96. (ms_async_rdma_dscp)
	DSCP *int

	// Credits limits the sends in flight across all connections of one worker. It
	// defaults to 256. (ms_async_rdma_credits)
	Credits int

	// PeerCredits is the largest window of a connection: how many chunks or offers may
	// be sent that the peer has not yet read. It defaults to 32. It is clamped to the
	// range 8 to 255, and then to at most Credits. A connection uses the smaller of
	// its two ends' values. (ms_async_rdma_peer_credits)
	PeerCredits int

	// PeerCreditsHiw is how many credits a receiver may owe before it sends a message
	// just to return them. Normally they travel with data. It defaults to
	// PeerCredits/2, and is clamped between that and PeerCredits-1.
	// (ms_async_rdma_peer_credits_hiw)
	PeerCreditsHiw int

	// ConcurrentSends limits the sends in flight on one connection. It defaults to
	// PeerCredits, and is clamped between half and twice that.
	// (ms_async_rdma_concurrent_sends)
	ConcurrentSends int

	// Timeout is how long a send may be stuck before its connection fails with a
	// [TimeoutError]. Waiting for a peer that reads slowly but still answers probes
	// does not count. It defaults to 50 s. (ms_async_rdma_timeout)
	Timeout time.Duration

	// Keepalive is how long a peer may be silent before it is probed. It defaults to
	// 100 s. A negative value disables these probes, but not those that PeerTimeout
	// needs. (ms_async_rdma_keepalive)
	Keepalive time.Duration

	// PeerTimeout is how long a peer may stay silent, despite probes, before its
	// connection fails. It defaults to 180 s; a negative value disables the check.
	// (ms_async_rdma_peer_timeout)
	PeerTimeout time.Duration

	// RetryCount is how many times the device retransmits an unacknowledged packet,
	// from 0 to 7. It defaults to 5. (ms_async_rdma_retry_count)
	RetryCount *int

	// RNRRetryCount is how many times the device retries when the receiver is not
	// ready, from 0 to 7, where 7 means forever. It defaults to 6.
	// (ms_async_rdma_rnr_retry_count)
	RNRRetryCount *int

	// Workers is the number of workers that connections are divided among. It defaults
	// to one for every four of GOMAXPROCS, at least 1 and at most 16. A low memlock
	// limit reduces the number used. (ms_async_op_threads)
	Workers int

	// HandshakeTimeout limits the time to set up a connection. It defaults to 10 s.
	HandshakeTimeout time.Duration

	// LocalAddr is the source address for Dial, and so also selects the device. By
	// default the routing table decides.
	LocalAddr netip.Addr

	// NoIPv4 and NoIPv6 exclude an address family when Listen is given a wildcard
	// address or a host name.
	NoIPv4, NoIPv6 bool

	// Counters, if set, is where the Stack publishes its counters.
	Counters *perfcounters.Registry

	// Logger defaults to [slog.Default].
	Logger *slog.Logger
}

const (
	minPeerCredits = 8
	maxPeerCredits = 255
)

// Effective returns the options that [New] would run with: defaults filled in, and
// credit settings clamped to their ranges. If a value is invalid, it returns the error
// that New would.
func (o Options) Effective() (Options, error) {
	effective, _, err := o.resolve()
	return effective, err
}

// An adjustment is a setting that was moved into its range.
type adjustment struct {
	option      string
	asked, used int
	rule        string
}

func (o Options) resolve() (Options, []adjustment, error) {
	asked := o
	o.fillDefaults()
	if err := o.check(); err != nil {
		return Options{}, nil, err
	}

	var adjusted []adjustment
	hold := func(option string, value *int, asked, low, high int, rule string) {
		*value = min(max(*value, low), high)
		if asked != 0 && asked != *value {
			adjusted = append(adjusted, adjustment{"ms_async_rdma_" + option, asked, *value, rule})
		}
	}
	hold("peer_credits", &o.PeerCredits, o.PeerCredits, minPeerCredits, min(maxPeerCredits, o.Credits),
		"it lies in 8..255, and is at most credits")
	half := max(o.PeerCredits/2, 1)
	hold("peer_credits_hiw", &o.PeerCreditsHiw, asked.PeerCreditsHiw, half, max(o.PeerCredits-1, 1),
		"it lies in peer_credits/2..peer_credits-1")
	o.ConcurrentSends = cmp.Or(o.ConcurrentSends, o.PeerCredits)
	hold("concurrent_sends", &o.ConcurrentSends, asked.ConcurrentSends, half, 2*o.PeerCredits,
		"it lies in peer_credits/2..2*peer_credits")

	if need := o.PeerCredits + credit.ExtraReceives; o.ReceiveBuffers < need {
		return Options{}, nil, fmt.Errorf("rdma: ms_async_rdma_receive_buffers is %d, but one connection keeps up to %d posted; "+
			"raise it, or lower ms_async_rdma_peer_credits", o.ReceiveBuffers, need)
	}
	return o, adjusted, nil
}

func (o *Options) fillDefaults() {
	o.Provider = cmp.Or(o.Provider, ProviderAuto)
	o.Dialect = cmp.Or(o.Dialect, DialectNative)
	o.BufferSize = cmp.Or(o.BufferSize, 16<<10)
	o.SendBuffers = cmp.Or(o.SendBuffers, 1024)
	o.ReceiveBuffers = cmp.Or(o.ReceiveBuffers, 65536)
	o.InlineThreshold = cmp.Or(o.InlineThreshold, 32<<10)
	o.Polling = cmp.Or(o.Polling, 10*time.Millisecond)
	o.ServiceLevel = cmp.Or(o.ServiceLevel, new(3))
	o.DSCP = cmp.Or(o.DSCP, new(96))
	o.Credits = cmp.Or(o.Credits, 256)
	o.PeerCredits = cmp.Or(o.PeerCredits, 32)
	o.Timeout = cmp.Or(o.Timeout, 50*time.Second)
	o.Keepalive = cmp.Or(o.Keepalive, 100*time.Second)
	o.PeerTimeout = cmp.Or(o.PeerTimeout, 180*time.Second)
	o.RetryCount = cmp.Or(o.RetryCount, new(5))
	o.RNRRetryCount = cmp.Or(o.RNRRetryCount, new(6))
	o.Workers = cmp.Or(o.Workers, workers.Default())
	o.HandshakeTimeout = cmp.Or(o.HandshakeTimeout, 10*time.Second)
	o.Logger = cmp.Or(o.Logger, slog.Default())
}

func (o *Options) check() error {
	var errs []error
	bad := func(format string, args ...any) { errs = append(errs, fmt.Errorf("rdma: "+format, args...)) }

	if o.Provider != ProviderAuto && o.Provider != ProviderIBVerbs && o.Provider != ProviderShm {
		bad("ms_async_rdma_provider is %q; use auto, ibverbs or shm", o.Provider)
	}
	if o.Dialect != DialectNative && o.Dialect != DialectCeph {
		bad("ms_async_rdma_dialect is %q; use native or ceph", o.Dialect)
	}
	const many = 1 << 30
	for _, r := range []struct {
		option    string
		value     *int
		low, high int
	}{
		{"port_num", &o.PortNum, 0, 255},
		{"gid_idx", o.GIDIndex, 0, 255},
		{"pkey", &o.PKey, 0, 0xffff},
		{"buffer_size", &o.BufferSize, wire.MinChunkSize, wire.MaxChunkSize},
		{"send_buffers", &o.SendBuffers, 1, many},
		{"receive_buffers", &o.ReceiveBuffers, 1, many},
		{"inline_threshold", &o.InlineThreshold, 1, many},
		{"sl", o.ServiceLevel, 0, 15},
		{"dscp", o.DSCP, 0, 255},
		{"credits", &o.Credits, 1, many},
		{"peer_credits", &o.PeerCredits, 0, many},
		{"peer_credits_hiw", &o.PeerCreditsHiw, 0, many},
		{"concurrent_sends", &o.ConcurrentSends, 0, many},
		{"retry_count", o.RetryCount, 0, 7},
		{"rnr_retry_count", o.RNRRetryCount, 0, 7},
	} {
		if r.value != nil && (*r.value < r.low || *r.value > r.high) {
			bad("ms_async_rdma_%s is %d; use %d to %d", r.option, *r.value, r.low, r.high)
		}
	}
	if o.Workers < 1 || o.Workers > workers.Most {
		bad("ms_async_op_threads is %d; use 1 to %d", o.Workers, workers.Most)
	}
	if o.Timeout < 0 {
		bad("ms_async_rdma_timeout is %v; it must be positive", o.Timeout)
	}
	if o.HandshakeTimeout < 0 {
		bad("Options.HandshakeTimeout is %v; it must be positive", o.HandshakeTimeout)
	}
	return errors.Join(errs...)
}
