package config

import (
	"slices"
	"strings"
)

// isCephOnly reports whether a name that looks like ours is that of an option
// which some release of Ceph has, and we lack.
func isCephOnly(name string) bool {
	if rest, ok := strings.CutPrefix(name, "ms_async_rdma_"); ok {
		return slices.Contains([]string{
			"enable_hugepage", "local_gid", "receive_queue_len", "roce_ver", "support_srq",
		}, rest)
	}
	if rest, ok := strings.CutPrefix(name, "ms_"); ok {
		family, _, _ := strings.Cut(rest, "_")
		return slices.Contains([]string{"blackhole", "compress", "crc", "die", "dpdk", "dump", "osd", "pq"}, family) ||
			slices.Contains([]string{
				"async_affinity_cores", "async_max_op_threads", "async_reap_threshold", "async_send_inline",
				"async_set_affinity", "async_transport_type", "bind_msgr1", "bind_msgr2", "bind_port_max",
				"bind_port_min", "bind_prefer_ipv4", "bind_retry_count", "bind_retry_delay", "cluster_mode", "cluster_type",
				"connection_idle_timeout", "inject_delay_msg_type", "inject_delay_type", "inject_internal_delays",
				"inject_network_congestion", "learn_addr_from_peer", "max_accept_failures", "mon_cluster_mode", "mon_service_mode",
				"nocrc", "public_type", "rwthread_stack_bytes", "tcp_prefetch_max_size", "tcp_read_timeout",
			}, rest)
	}
	return name == "public_addrv"
}

// overriddenBy names the key of Ceph's that, where a file sets it, a Ceph
// client obeys in place of this option.
func overriddenBy(option string) string {
	switch option {
	case "ms_type":
		return "ms_public_type"
	case "auth_client_required", "auth_service_required":
		return "auth_supported"
	}
	return ""
}
