package config

import (
	"math"

	"github.com/asyncmsgr/msgr/internal/workers"
	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/stack/rdma"
)

// An option is one row of the table.
type option struct {
	name string
	value
	help string
}

// A group is the options about one thing.
type group struct {
	title   string
	live    bool // whether `config set` can change them in a Service
	options []option
}

// table binds each option's name to its field of s. It is the only list of
// options: files, the environment, flags, `config help` and docs/options.md
// all come from it.
func (s *settings) table() []group {
	m, p, r := &s.messenger, &s.policy, &s.rdma
	auths := []messenger.Auth{messenger.AuthCephx, messenger.AuthNone}
	modes := []messenger.Mode{messenger.ModeSecure, messenger.ModeCRC}
	groups := []group{
		{title: "Stack and addresses", options: []option{
			{"ms_type", s.stackName(&s.stackType, false), "The transport: TCP or RDMA. The prefix async+ is optional, and a program may add its own stacks."},
			{"public_addr", cephAddress(&s.publicAddr), "The address that the service listens on. The port defaults to any free one."},
			{"public_bind_addr", cephAddress(&s.bindAddr), "The address to listen on instead, if peers reach public_addr through NAT."},
			{"ms_bind_before_connect", boolean(&s.bindBeforeConnect), "Use the service's listening IP address as the source of outgoing connections."},
			{"ms_bind_ipv4", boolean(&s.bindIPv4), "Accept IPv4 when listening on a wildcard or a host name."},
			{"ms_bind_ipv6", boolean(&s.bindIPv6), "Accept IPv6 when listening on a wildcard or a host name."},
			{"ms_routers", list(&s.routers, "HOST:PORT", parseHostPort, verbatim), "Routers to dial through."},
			{"ms_rails", list(&s.rails, "ADDRESS or ADDRESS/BITS", parseRail, rail.String), "This host's addresses to use as rails. Each is paired with the peer's address in the same subnet."},
			{"ms_async_op_threads", count(&r.Workers, 0, workers.Most), "The number of workers: groups of connections with their own counters and RDMA resources. 0 means a quarter of GOMAXPROCS, from 1 to 16."},
			{"mon_host", text(&s.monHost), "The monitors of a Ceph cluster. Defaults to the mon_addr of each mon.ID section."},
			{"mon_host_override", text(&s.monHostOverride), "Monitors to dial first, instead of mon_host."},
		}},
		{title: "Admin socket and metrics", options: []option{
			{"admin_socket", text(&s.adminSocket), "The path of the admin socket. Empty disables it."},
			{"admin_socket_mode", fileMode(&s.admin.Mode), "The admin socket's permissions. Anyone who can connect can run every command."},
			{"admin_socket_group", text(&s.admin.Group), "The admin socket's group, by name or number. Defaults to the process's group."},
			{"ms_share_stalls", choice((*string)(&m.ShareStalls), "trusted", "all", "none"), "Which peers are told why their requests are stalled. trusted means authenticated peers and those on loopback."},
			{"metrics_listen", hostPort(&s.metricsListen), "The address that serves /metrics for Prometheus. Empty disables it."},
		}},
		{title: "Authentication", options: []option{
			{"keyring", text(&s.keyring), "Comma-separated keyring files; the first that exists is read. If cephx is required, defaults to Ceph's usual paths."},
			{"key", secret(&s.key), "This process's key, overriding the keyring's. It is never displayed."},
			{"keyfile", text(&s.keyFile), "A file that contains only this process's key. Used if key is empty."},
			{"auth_client_required", choiceList(&m.Security.DialAuth, auths...), "Authentication methods to offer when dialing, best first. Defaults to cephx with a keyring, and none without."},
			{"auth_service_required", choiceList(&m.Security.ListenAuth, auths...), "Authentication methods to allow when listening. Defaults to cephx with a keyring, and none without."},
			{"ms_client_mode", choiceList(&m.Security.DialModes, modes...), "Modes to offer when dialing, best first: secure encrypts, and crc only checksums. Defaults to secure with cephx, and crc without."},
			{"ms_mon_client_mode", choiceList(&m.Security.MonitorModes, modes...), "Modes to offer a Ceph monitor. Defaults to ms_client_mode."},
			{"ms_service_mode", choiceList(&m.Security.ListenModes, modes...), "Modes to allow when listening. Defaults to secure with cephx, and crc without."},
			{"ms_crc_data", boolean(&s.dataCRC), "In crc mode, checksum each message's Data. The checksum is skipped only if both ends set false."},
		}},
		{title: "TLS", options: []option{
			{"ms_tls_cert", text(&s.tls.Cert), "This process's PEM certificate file. It makes mutual TLS 1.3 mandatory for all peers, including a router's sources."},
			{"ms_tls_key", text(&s.tls.Key), "The certificate's private key file."},
			{"ms_tls_ca", text(&s.tls.CA), "The file of trusted CA certificates."},
			{"ms_tls_names", list(&s.tls.Names, "NAME", func(s string) (string, error) { return s, nil }, verbatim), "DNS names or URIs to accept in a listener's certificate, in place of the host that was dialled."},
		}},
		{title: "Limits and timeouts", options: []option{
			{"ms_max_message_size", size(&p.MaxMessage, 1, math.MaxInt32), "The maximum size of a message."},
			{"ms_send_queue_bytes", size(&p.SendBytes, 1, manyBytes), "Unsent or unacknowledged bytes per connection before Send blocks."},
			{"ms_recv_queue_bytes", size(&p.RecvBytes, 1, manyBytes), "Bytes per connection that may wait for the handler before the peer must pause."},
			{"ms_send_throttle_bytes", size(&m.TotalSendBytes, 0, manyBytes), "The limit on all send queues together. 0 means unlimited."},
			{"ms_dispatch_throttle_bytes", size(&m.TotalRecvBytes, 0, manyBytes), "The limit on all receive queues together. 0 means unlimited."},
			{"ms_max_connections", count(&m.MaxConns, 1, manyItems), "The number of connections at which new peers are refused."},
			{"ms_max_handshakes", count(&m.MaxHandshakes, 1, manyItems), "The limit on concurrent incoming handshakes. Beyond it, the oldest is closed."},
			{"ms_connection_ready_timeout", seconds(&m.HandshakeTimeout), "How long a dial or a handshake may take."},
			{"ms_stall_timeout", seconds(&p.StallTimeout), "How long two handlers may be blocked sending to each other, or a peer may pause in the middle of a message."},
			{"ms_keepalive_interval", seconds(&p.Keepalive), "How long a peer may be silent before it is probed; doubled on an idle connection. After three intervals, its socket is dropped."},
			{"ms_session_timeout", seconds(&p.SessionTimeout), "How long a lossless session may stay disconnected."},
			{"ms_initial_backoff", seconds(&m.InitialBackoff), "The first delay between reconnect attempts. It doubles each time."},
			{"ms_max_backoff", seconds(&m.MaxBackoff), "The longest delay between reconnect attempts."},
		}},
		{title: "TCP stack", options: []option{
			{"ms_tcp_nodelay", boolean(&s.noDelay), "Set TCP_NODELAY, so that small writes are sent at once."},
			{"ms_tcp_rcvbuf", size(&s.posix.ReceiveBuffer, 0, math.MaxInt32), "SO_RCVBUF; 0 lets the kernel tune it."},
			{"ms_tcp_listen_backlog", count(&s.posix.Backlog, 0, manyItems), "The listen backlog. 0 means the system's maximum."},
			{"ms_tcp_polling_us", microseconds(&s.posix.Polling), "Microseconds that a reader may busy-poll before it sleeps. 0 disables polling."},
		}},
		{title: "RDMA stack", options: []option{
			{"ms_async_rdma_provider", choice(&r.Provider, rdma.ProviderAuto, rdma.ProviderIBVerbs, rdma.ProviderShm), "An RDMA device (ibverbs) or shared memory (shm). auto uses a device if both ends have one."},
			{"ms_async_rdma_dialect", choice(&r.Dialect, rdma.DialectNative, rdma.DialectCeph), "The RDMA protocol to dial with: msgr's own, or Ceph's. Listeners accept both."},
			{"ms_async_rdma_fallback", boolean(&r.Fallback), "Fall back to TCP when RDMA does not work."},
			{"ms_async_rdma_device_name", text(&r.DeviceName), "The device to use. Defaults to the one that has the connection's local address."},
			{"ms_async_rdma_port_num", count(&r.PortNum, 0, 255), "The device port to use. 0 means the one that has the local address."},
			{"ms_async_rdma_gid_idx", countOrAuto(&r.GIDIndex, 0, 255), "The index in the port's GID table."},
			{"ms_async_rdma_pkey", partitionKey(&r.PKey), "The InfiniBand partition. auto means that of the local address's interface, or else the first that both ports share."},
			{"ms_async_rdma_cm", boolean(&r.CM), "Connect queue pairs with rdma_cm. Devices that need it use it regardless."},
			{"ms_async_rdma_type", choice(&s.rdmaType, "ib", "iwarp"), "As in Ceph, iwarp selects rdma_cm, on any device."},
			{"ms_async_rdma_buffer_size", size(&r.BufferSize, 1<<10, 1<<20), "The size of a chunk. The two ends use the smaller of their values."},
			{"ms_async_rdma_send_buffers", count(&r.SendBuffers, 1, manyItems), "The limit on send chunks, per worker and device."},
			{"ms_async_rdma_receive_buffers", count(&r.ReceiveBuffers, 0, manyItems), "The limit on receive chunks, per worker and device. 0 means unlimited."},
			{"ms_async_rdma_inline_threshold", size(&r.InlineThreshold, 1, manyItems), "The largest piece that is sent in chunks. The peer fetches larger ones with RDMA READ."},
			{"ms_async_rdma_polling_us", microseconds(&r.Polling), "Microseconds to busy-poll for completions before sleeping. 0 disables polling."},
			{"ms_async_rdma_sl", count(r.ServiceLevel, 0, 15), "The InfiniBand service level. Some RoCE cards use it as the Ethernet priority."},
			{"ms_async_rdma_dscp", count(r.DSCP, 0, 255), "RoCE's whole traffic class byte, as in Ceph."},
			{"ms_async_rdma_credits", count(&r.Credits, 1, manyItems), "The limit on sends in flight, across one worker's connections."},
			{"ms_async_rdma_peer_credits", count(&r.PeerCredits, 1, manyItems), "A connection's largest window, in chunks. Clamped to 8..255, and to credits."},
			{"ms_async_rdma_peer_credits_hiw", count(&r.PeerCreditsHiw, 0, manyItems), "Credits that may be owed before a record is sent just to return them. Clamped to peer_credits/2..peer_credits-1."},
			{"ms_async_rdma_concurrent_sends", count(&r.ConcurrentSends, 0, manyItems), "The limit on sends in flight per connection. 0 means peer_credits. Clamped to between half and twice that."},
			{"ms_async_rdma_timeout", seconds(&r.Timeout), "How long a send may be stuck before its connection fails."},
			{"ms_async_rdma_keepalive", secondsOrZero(&r.Keepalive), "How long an idle peer may be silent before it is probed. 0 disables probes."},
			{"ms_async_rdma_peer_timeout", secondsOrZero(&r.PeerTimeout), "How long an idle peer may be silent before it is declared dead. 0 means no limit."},
			{"ms_async_rdma_retry_count", count(r.RetryCount, 0, 7), "How many times the device retransmits a packet."},
			{"ms_async_rdma_rnr_retry_count", count(r.RNRRetryCount, 0, 7), "How many times the device retries when the receiver is not ready. 7 means unlimited."},
		}},
		{title: "Running a router", options: []option{
			{"ms_router_listen", hostPort(&s.routerListen), "The address that the router listens on, using the stack in ms_type."},
			{"ms_router_allow", allowList(&s.router.Allow), "The destinations that the router may relay to, separated by spaces."},
			{"ms_router_require_key", boolean(&s.routerNeedsKey), "Serve only sources that have a key from the keyring."},
			{"ms_router_next_type", s.stackName(&s.nextStackType, true), "The stack for dialing destinations. Defaults to ms_type."},
			{"ms_router_buffers", count(&s.router.Buffers, 1, manyItems), "The number of buffers in the router's pool."},
			{"ms_router_buffer_size", size(&s.router.BufferSize, 4<<10, manyItems), "The maximum size of each buffer."},
			{"ms_router_peer_buffer_credits", count(&s.router.PeerBufferCredits, 0, manyItems), "The limit on buffers per source. 0 means ms_async_rdma_peer_credits."},
			{"ms_router_max_streams", count(&s.router.MaxStreams, 1, manyItems), "The number of streams at which new ones are refused."},
		}},
		{title: "Package rpc", options: []option{
			{"ms_rpc_target", list(&s.rpc.target, "HOST:PORT", parseHostPort, verbatim), "The servers that a client calls."},
			{"ms_rpc_max_recv_size", size(&s.rpc.maxRecv, 1, math.MaxInt32), "The largest message, including bulk, that a server or client accepts."},
			{"ms_rpc_max_send_size", size(&s.rpc.maxSend, 0, math.MaxInt32), "The largest message that a server or client sends. 0 means only ms_max_message_size applies."},
			{"ms_rpc_max_calls", count(&s.rpc.maxCalls, 1, manyItems), "The limit on a server's concurrent calls. Further calls get ResourceExhausted."},
			{"ms_rpc_max_calls_per_peer", count(&s.rpc.maxCallsPerPeer, 1, manyItems), "The limit on concurrent calls per connection."},
			{"ms_rpc_max_bytes", size(&s.rpc.maxBytes, 1, manyBytes), "The limit on memory held by a server's open calls. One connection may use up to half."},
		}},
		{title: "Fault injection", live: true, options: []option{
			{"ms_inject_socket_failures", count(&m.Faults.SocketFailures, 0, manyItems), "Break the socket on one in this many reads and writes. 0 disables it."},
			{"ms_inject_data_corruption", count(&m.Faults.Corruption, 0, manyItems), "Flip a bit in one in this many reads. 0 disables it."},
			{"ms_inject_delay_probability", probability(&m.Faults.DelayProbability), "The fraction of reads to delay."},
			{"ms_inject_delay_max", secondsOrZero(&m.Faults.DelayMax), "The longest injected delay."},
		}},
	}
	if len(s.own) > 0 {
		groups = append(groups, s.ownGroup())
	}
	return groups
}

// options returns the table's rows.
func (s *settings) options() []option {
	var all []option
	for _, g := range s.table() {
		all = append(all, g.options...)
	}
	return all
}

func (s *settings) values() map[string]string {
	values := map[string]string{}
	for _, o := range s.options() {
		values[o.name] = o.get()
	}
	return values
}
