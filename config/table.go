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
			{"ms_type", s.stackName(&s.stackType, false), "The stack. The prefix async+ may be left out, and a program may add stacks of its own."},
			{"public_addr", cephAddress(&s.publicAddr), "Where a service listens. With no port, any free one."},
			{"public_bind_addr", cephAddress(&s.bindAddr), "Where it listens instead, when peers reach public_addr through NAT."},
			{"ms_bind_before_connect", boolean(&s.bindBeforeConnect), "Dial from the IP address that the service listens on."},
			{"ms_bind_ipv4", boolean(&s.bindIPv4), "Whether a listener on a wildcard or a host name takes IPv4."},
			{"ms_bind_ipv6", boolean(&s.bindIPv6), "The same for IPv6."},
			{"ms_routers", list(&s.routers, "HOST:PORT", parseHostPort, verbatim), "Routers to dial through."},
			{"ms_rails", list(&s.rails, "ADDRESS or ADDRESS/BITS", parseRail, rail.String), "This host's addresses to use as [rails](rails.md). They pair with the peer's by subnet."},
			{"ms_async_op_threads", count(&r.Workers, 0, workers.Most), "Workers: groups of connections with their own counters and, on RDMA, completion queue, pools and credits. 0 for one for every four of GOMAXPROCS, from 1 to 16."},
			{"mon_host", text(&s.monHost), "The monitors of a Ceph cluster. If empty, the mon_addr of each mon.ID section."},
			{"mon_host_override", text(&s.monHostOverride), "The monitors to dial first, in place of mon_host."},
		}},
		{title: "Admin socket and metrics", options: []option{
			{"admin_socket", text(&s.adminSocket), "The path of the admin socket; none if empty."},
			{"admin_socket_mode", fileMode(&s.admin.Mode), "Its permissions. Whoever can connect can run every command."},
			{"admin_socket_group", text(&s.admin.Group), "Its group, by name or number; the process's own if empty."},
			{"ms_share_stalls", choice((*string)(&m.ShareStalls), "trusted", "all", "none"), "Which peers are told why their requests wait, and for whom. trusted is those that proved a key or a certificate, and those on loopback."},
			{"metrics_listen", hostPort(&s.metricsListen), "Where to serve Prometheus' /metrics; nowhere if empty."},
		}},
		{title: "Authentication", options: []option{
			{"keyring", text(&s.keyring), "Keyring files, with commas between; the first that exists is read. Ceph's usual places, if it is empty and cephx is asked for."},
			{"key", secret(&s.key), "Our own key, in place of the one in the keyring. It is never shown."},
			{"keyfile", text(&s.keyFile), "A file that has only that key. It is read if key is empty."},
			{"auth_client_required", choiceList(&m.Security.DialAuth, auths...), "What to offer when dialing, best first. If empty, cephx with a keyring and otherwise none."},
			{"auth_service_required", choiceList(&m.Security.ListenAuth, auths...), "What to allow when listening, likewise."},
			{"ms_client_mode", choiceList(&m.Security.DialModes, modes...), "The protection of frames when dialing, best first. If empty, secure under cephx and otherwise crc."},
			{"ms_mon_client_mode", choiceList(&m.Security.MonitorModes, modes...), "The same toward a real Ceph monitor. If empty, ms_client_mode."},
			{"ms_service_mode", choiceList(&m.Security.ListenModes, modes...), "The protection of frames when listening, likewise."},
			{"ms_crc_data", boolean(&s.dataCRC), "In crc mode, give the Data of messages a checksum. It is left out only if both ends say false."},
		}},
		{title: "TLS", options: []option{
			{"ms_tls_cert", text(&s.tls.Cert), "Our certificate, in PEM. With it, both roles insist on mutual TLS 1.3, and a router on a certificate."},
			{"ms_tls_key", text(&s.tls.Key), "Its private key."},
			{"ms_tls_ca", text(&s.tls.CA), "The authorities whose certificates we trust."},
			{"ms_tls_names", list(&s.tls.Names, "NAME", func(s string) (string, error) { return s, nil }, verbatim), "DNS names or URIs that a listener's certificate may have in place of the host that was dialled."},
		}},
		{title: "Limits and timeouts", options: []option{
			{"ms_max_message_size", size(&p.MaxMessage, 1, math.MaxInt32), "The largest message."},
			{"ms_send_queue_bytes", size(&p.SendBytes, 1, manyBytes), "How much of one connection may be unwritten or unacknowledged before Send waits."},
			{"ms_recv_queue_bytes", size(&p.RecvBytes, 1, manyBytes), "How much of one connection may wait for the handler before the peer is held back."},
			{"ms_send_throttle_bytes", size(&m.TotalSendBytes, 0, manyBytes), "The bound on all send queues together; 0 for none."},
			{"ms_dispatch_throttle_bytes", size(&m.TotalRecvBytes, 0, manyBytes), "The bound on all receive queues together; 0 for none."},
			{"ms_max_connections", count(&m.MaxConns, 1, manyItems), "The number of connections at which new peers are refused."},
			{"ms_max_handshakes", count(&m.MaxHandshakes, 1, manyItems), "Accepted sockets that may be in their handshake. One more evicts the oldest."},
			{"ms_connection_ready_timeout", seconds(&m.HandshakeTimeout), "How long a dial or a handshake may take."},
			{"ms_stall_timeout", seconds(&p.StallTimeout), "How long two handlers may wait to send to each other, or a message may stop halfway."},
			{"ms_keepalive_interval", seconds(&p.Keepalive), "The silence after which a peer is probed; twice that, once only probes flow. After three times that, its socket is dropped."},
			{"ms_session_timeout", seconds(&p.SessionTimeout), "How long a lossless session outlasts its socket."},
			{"ms_initial_backoff", seconds(&m.InitialBackoff), "The first pause between redials. It doubles each time."},
			{"ms_max_backoff", seconds(&m.MaxBackoff), "The longest pause between redials."},
		}},
		{title: "TCP stack", options: []option{
			{"ms_tcp_nodelay", boolean(&s.noDelay), "Send small writes at once."},
			{"ms_tcp_rcvbuf", size(&s.posix.ReceiveBuffer, 0, math.MaxInt32), "SO_RCVBUF; 0 lets the kernel tune it."},
			{"ms_tcp_listen_backlog", count(&s.posix.Backlog, 0, manyItems), "Connections that may wait to be accepted; 0 for the system's most."},
			{"ms_tcp_polling_us", microseconds(&s.posix.Polling), "Microseconds that a reader may poll before it sleeps; 0 for none."},
		}},
		{title: "RDMA stack", options: []option{
			{"ms_async_rdma_provider", choice(&r.Provider, rdma.ProviderAuto, rdma.ProviderIBVerbs, rdma.ProviderShm), "What moves the bytes. auto is a device if both ends have one, and otherwise shared memory."},
			{"ms_async_rdma_dialect", choice(&r.Dialect, rdma.DialectNative, rdma.DialectCeph), "What a dial speaks. A listener takes both."},
			{"ms_async_rdma_fallback", boolean(&r.Fallback), "Let a connection use TCP when RDMA cannot work."},
			{"ms_async_rdma_device_name", text(&r.DeviceName), "The device; if empty, that of each connection's local address."},
			{"ms_async_rdma_port_num", count(&r.PortNum, 0, 255), "The device's port; 0 for that of the local address."},
			{"ms_async_rdma_gid_idx", countOrAuto(&r.GIDIndex, 0, 255), "The entry of the port's GID table."},
			{"ms_async_rdma_pkey", partitionKey(&r.PKey), "The InfiniBand partition; auto for that of the local address's interface, or else the first that both ports are in."},
			{"ms_async_rdma_cm", boolean(&r.CM), "Connect queue pairs by rdma_cm. A device that needs it gets it unasked."},
			{"ms_async_rdma_type", choice(&s.rdmaType, "ib", "iwarp"), "As in Ceph, iwarp selects rdma_cm, on any device."},
			{"ms_async_rdma_buffer_size", size(&r.BufferSize, 1<<10, 1<<20), "The bytes in a chunk. Two ends use the smaller of their sizes."},
			{"ms_async_rdma_send_buffers", count(&r.SendBuffers, 1, manyItems), "The most send chunks for a worker on a device."},
			{"ms_async_rdma_receive_buffers", count(&r.ReceiveBuffers, 0, manyItems), "The most receive chunks for a worker on a device; 0 for no limit."},
			{"ms_async_rdma_inline_threshold", size(&r.InlineThreshold, 1, manyItems), "The largest piece sent in chunks. The peer pulls a larger one by RDMA READ."},
			{"ms_async_rdma_polling_us", microseconds(&r.Polling), "Microseconds that the dispatcher may poll before it sleeps; 0 for none."},
			{"ms_async_rdma_sl", count(r.ServiceLevel, 0, 15), "The InfiniBand service level. Some RoCE cards take it as the Ethernet priority."},
			{"ms_async_rdma_dscp", count(r.DSCP, 0, 255), "RoCE's whole traffic class byte, as in Ceph."},
			{"ms_async_rdma_credits", count(&r.Credits, 1, manyItems), "Sends in flight across the connections of one worker."},
			{"ms_async_rdma_peer_credits", count(&r.PeerCredits, 1, manyItems), "A connection's largest window, in chunks. It is held to 8..255, and to credits."},
			{"ms_async_rdma_peer_credits_hiw", count(&r.PeerCreditsHiw, 0, manyItems), "Credits owed before they are returned by themselves. It is held to peer_credits/2..peer_credits-1."},
			{"ms_async_rdma_concurrent_sends", count(&r.ConcurrentSends, 0, manyItems), "Sends in flight on one connection; 0 for peer_credits. It is held to half..twice peer_credits."},
			{"ms_async_rdma_timeout", seconds(&r.Timeout), "How long a send may be stuck before its connection fails."},
			{"ms_async_rdma_keepalive", secondsOrZero(&r.Keepalive), "The silence after which an idle peer is probed; 0 for never."},
			{"ms_async_rdma_peer_timeout", secondsOrZero(&r.PeerTimeout), "The silence after which an idle peer counts as dead; 0 for never."},
			{"ms_async_rdma_retry_count", count(r.RetryCount, 0, 7), "How often the device retransmits."},
			{"ms_async_rdma_rnr_retry_count", count(r.RNRRetryCount, 0, 7), "How often it retries a receiver that is not ready; 7 is for ever."},
		}},
		{title: "Running a router", options: []option{
			{"ms_router_listen", hostPort(&s.routerListen), "Where the router accepts sources, on the stack of ms_type."},
			{"ms_router_allow", allowList(&s.router.Allow), "The destinations that it relays to, with spaces between."},
			{"ms_router_require_key", boolean(&s.routerNeedsKey), "Serve only sources that prove a key of the keyring."},
			{"ms_router_next_type", s.stackName(&s.nextStackType, true), "The stack on which it dials them; that of ms_type if empty."},
			{"ms_router_buffers", count(&s.router.Buffers, 1, manyItems), "The size of its pool."},
			{"ms_router_buffer_size", size(&s.router.BufferSize, 4<<10, manyItems), "The most bytes in one buffer."},
			{"ms_router_peer_buffer_credits", count(&s.router.PeerBufferCredits, 0, manyItems), "The buffers that one source peer may hold; 0 for ms_async_rdma_peer_credits."},
			{"ms_router_max_streams", count(&s.router.MaxStreams, 1, manyItems), "The number of streams at which new ones are refused."},
		}},
		{title: "Package rpc", options: []option{
			{"ms_rpc_target", list(&s.rpc.target, "HOST:PORT", parseHostPort, verbatim), "The servers that a client calls."},
			{"ms_rpc_max_recv_size", size(&s.rpc.maxRecv, 1, math.MaxInt32), "The largest message, with its bulk, that a server or a client takes."},
			{"ms_rpc_max_send_size", size(&s.rpc.maxSend, 0, math.MaxInt32), "The largest that it sends; 0 for no limit but ms_max_message_size."},
			{"ms_rpc_max_calls", count(&s.rpc.maxCalls, 1, manyItems), "The handlers that a server runs at once. A further call gets ResourceExhausted."},
			{"ms_rpc_max_calls_per_peer", count(&s.rpc.maxCallsPerPeer, 1, manyItems), "The same for one connection."},
			{"ms_rpc_max_bytes", size(&s.rpc.maxBytes, 1, manyBytes), "What a server's open calls may hold. One connection gets up to half."},
		}},
		{title: "Fault injection", live: true, options: []option{
			{"ms_inject_socket_failures", count(&m.Faults.SocketFailures, 0, manyItems), "Break the socket at one read or write in this many; 0 for never."},
			{"ms_inject_data_corruption", count(&m.Faults.Corruption, 0, manyItems), "Flip a bit at one read in this many; 0 for never."},
			{"ms_inject_delay_probability", probability(&m.Faults.DelayProbability), "The share of reads that are held up."},
			{"ms_inject_delay_max", secondsOrZero(&m.Faults.DelayMax), "The longest that one is held up."},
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
