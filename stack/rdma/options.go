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

// The values of Options.Provider, which a socket's Status also reports.
const (
	ProviderAuto    = "auto"    // a device if both ends have one, else shm
	ProviderIBVerbs = "ibverbs" // real devices
	ProviderShm     = "shm"     // shared memory, between processes on one host
)

// The values of Options.Dialect.
const (
	DialectNative = "native" // credits and RDMA READ
	DialectCeph   = "ceph"   // what Ceph's ms_type=async+rdma speaks
)

// Options configures a Stack. A zero value or a nil pointer takes the default.
// Each field's comment starts with its name after the prefix ms_async_rdma_.
type Options struct {
	// provider: ProviderAuto (the default), ProviderIBVerbs or ProviderShm.
	Provider string

	// dialect: what Dial speaks, DialectNative (the default) or DialectCeph.
	// A listener takes both.
	Dialect string

	// fallback: whether a connection may use TCP, on the same port, when RDMA
	// cannot work. Both ends must allow it, unless the other is plain TCP.
	Fallback bool

	// device_name, port_num, gid_idx: force a choice that is otherwise made
	// from each connection's local address.
	DeviceName string
	PortNum    int
	GIDIndex   *int

	// pkey: the InfiniBand partition, with or without its membership bit. The
	// default is that of the local address's interface, or else the first that
	// the two ports share.
	PKey int

	// cm: whether rdma_cm connects queue pairs also where the device does not need
	// it, as iWARP does. Ceph's daemons with this option speak nothing else.
	CM bool

	// buffer_size: the bytes in a chunk, from 1 KiB to 1 MiB; default 16 KiB.
	// Two ends use the smaller of their sizes.
	BufferSize int

	// send_buffers, receive_buffers: the most chunks in each of a worker's pools
	// on a device; defaults 1024 and 65536. Pools grow and shrink with the need.
	// The pool of short receives, which connections at rest use, may hold as many
	// bytes as ReceiveBuffers whole chunks.
	// A busy connection keeps up to PeerCredits + 4 receive chunks posted.
	SendBuffers    int
	ReceiveBuffers int

	// inline_threshold: the largest piece sent in chunks; default 32 KiB.
	// The peer pulls a larger one by RDMA READ.
	InlineThreshold int

	// polling_us: the longest spin before the dispatcher sleeps; default 10 ms.
	// It passes 200 us only while that speeds traffic up. A negative value turns spinning off.
	Polling time.Duration

	// sl: the InfiniBand service level, 0 to 15; default 3. Some RoCE cards take it as the Ethernet priority.
	ServiceLevel *int

	// dscp: the whole traffic class byte, as in Ceph, 0 to 255; default 96.
	DSCP *int

	// credits: sends in flight across the connections of one worker; default 256.
	Credits int

	// peer_credits: the largest window, in chunks; default 32. It is held to
	// 8..255 and then to Credits. Two ends use the smaller of their windows.
	PeerCredits int

	// peer_credits_hiw: how many credits may be owed before a record is sent
	// only to return them. It is held to PeerCredits/2..PeerCredits-1, and the
	// default is the lowest.
	PeerCreditsHiw int

	// concurrent_sends: sends in flight on one connection. It is held to
	// PeerCredits/2..2*PeerCredits, and the default is PeerCredits.
	ConcurrentSends int

	// timeout: how long a send may be stuck before its connection fails with a
	// [TimeoutError]; default 50 s. A slow reader that answers probes is no timeout.
	Timeout time.Duration

	// keepalive: the silence after which an idle peer is probed; default 100 s.
	// A negative value turns it off.
	Keepalive time.Duration

	// peer_timeout: the silence, despite probes, after which an idle peer counts
	// as dead; default 180 s. A negative value turns it off.
	PeerTimeout time.Duration

	// retry_count, rnr_retry_count: how often the device retransmits, 0 to 7;
	// defaults 5 and 6. An RNRRetryCount of 7 is for ever.
	RetryCount    *int
	RNRRetryCount *int

	// Workers (ms_async_op_threads) is how many groups of connections run apart,
	// each with its own completion queue, pools and credits. The default is one
	// for every four of GOMAXPROCS, from 1 to 16.
	Workers int

	// HandshakeTimeout bounds the set-up of a connection; default 10 s.
	HandshakeTimeout time.Duration

	// LocalAddr is the source address of dialled connections, and so picks their
	// device. By default the routing table decides.
	LocalAddr netip.Addr

	// NoIPv4 and NoIPv6 keep a listener on a wildcard or a host name from that family.
	NoIPv4, NoIPv6 bool

	Counters *perfcounters.Registry // nil keeps counters unpublished
	Logger   *slog.Logger           // nil is slog.Default()
}

const (
	minPeerCredits = 8
	maxPeerCredits = 255
)

// Effective returns the options that a Stack made from o runs with: every
// default filled in, and every credit setting held to its range. The error is
// the one that New gives for a bad value.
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
