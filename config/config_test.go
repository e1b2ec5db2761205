package config

import (
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"

	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/stack/posix"
	"github.com/asyncmsgr/msgr/stack/rdma"
)

func TestValuesAsTheyAreTyped(t *testing.T) {
	for option, spellings := range map[string]map[string]string{
		"ms_async_rdma_pkey":            {"0x8001": "0x8001", "0X1": "0x0001", "AUTO": "auto"},
		"ms_type":                       {"rdma": "async+rdma", "ASYNC+RDMA": "async+rdma", " posix ": "async+posix", "async": "async+posix"},
		"ms_tcp_rcvbuf":                 {"64K": "65536", "64k": "65536", "64 KiB": "65536", "64KB": "65536", "1.5M": "1572864", "010": "10", "64B": "64"},
		"ms_async_rdma_send_buffers":    {"64K": "64000", "+7": "7"},
		"ms_async_rdma_timeout":         {"50": "50", "0.25": "0.25", "200ms": "0.2", "2m": "120", "5 s": "5", "1M30S": "90"},
		"ms_async_rdma_fallback":        {"yes": "true", "TRUE": "true", "1": "true", "off": "false"},
		"ms_async_rdma_gid_idx":         {"0": "0", "-1": "auto", "Auto": "auto"},
		"ms_async_rdma_provider":        {"SHM": "shm"},
		"ms_async_rdma_peer_credits":    {"4": "8", "1000": "255"},
		"ms_router_peer_buffer_credits": {"0": "32", "3": "3"},
		"admin_socket_mode":             {"660": "0660", "0o770": "0770", "": "0600"},
		"auth_client_required":          {"CephX; none": "cephx,none"},
		"ms_inject_delay_probability":   {".5": "0.5", "1e-3": "0.001"},
		"ms_routers":                    {"a:1, [::1]:2 b:3,": "a:1,[::1]:2,b:3"},
		"ms_router_allow":               {"10.0.0.0/8:1,5-9, 192.0.2.0/24": "10.0.0.0/8:1,5-9 192.0.2.0/24"},
		"admin_socket":                  {"/run/$cluster-${name}.$nothing": "/run/ceph-client.admin.$nothing"},
		"public_addr": {
			"192.0.2.1": "192.0.2.1:0", "::1": "[::1]:0", "[::1]": "[::1]:0", ":7": ":7", "node-1:7": "node-1:7", "/run/a.sock": "/run/a.sock",
			"v2:192.0.2.1:3300/0": "192.0.2.1:3300", "[v1:192.0.2.1:6789,v2:192.0.2.1:3300]": "192.0.2.1:3300",
			"[v2:[fd00::1]:3300/0,v1:[fd00::1]:6789/0]": "[fd00::1]:3300", "192.0.2.1:7/0": "192.0.2.1:7",
		},
	} {
		for typed, want := range spellings {
			c, err := Load(Sources{Set: []string{option + "=" + typed}})
			if err != nil {
				t.Errorf("%s=%s: %v", option, typed, err)
				continue
			}
			wantValues(t, typed, c.Values(), map[string]string{option: want})
		}
	}
}

func TestBadSettingsAreNamed(t *testing.T) {
	for pair, want := range map[string]string{
		"ms_type=async+rmda":                  `ms_type cannot be "async+rmda": there is no such stack; the nearest is async+rdma`,
		"ms_type=":                            "no such stack",
		"ms_async_rdma_pkey=8001":             "write a P_Key in hex",
		"ms_async_rdma_pkey=0x8000":           "write a P_Key in hex",
		"ms_tpye=rdma":                        `unknown option "ms_tpye"; the nearest is ms_type`,
		"peer_credits=8":                      "the nearest is ms_async_rdma_peer_credits",
		"timeout=8":                           "the nearest is ms_",
		"ms_crc_header=false":                 "an option of Ceph's that msgr does not have",
		"ms_type":                             "not KEY=VALUE",
		"ms_async_rdma_provider=ibverb":       "the nearest is ibverbs",
		"ms_client_mode=crc secur":            `for "secur", the nearest is secure`,
		"ms_tcp_rcvbuf=8x":                    "write a size",
		"ms_tcp_rcvbuf=0x10":                  "write a size",
		"ms_tcp_rcvbuf=1.000":                 "write a size",
		"ms_tcp_rcvbuf=1,000":                 "write a size",
		"ms_tcp_rcvbuf=":                      "write a size",
		"ms_tcp_rcvbuf=-1":                    "the range is 0 to",
		"ms_send_queue_bytes=99999999999999T": "the range is 1 to",
		"ms_max_connections=1Ki":              "write a whole number",
		"ms_async_rdma_sl=16":                 "the range is 0 to 15",
		"ms_async_rdma_timeout=0":             "above 0",
		"ms_async_rdma_timeout=":              "write seconds",
		"ms_async_rdma_timeout=1 5s":          "write seconds",
		"ms_async_rdma_keepalive=-1":          "negative",
		"ms_async_rdma_receive_buffers=4":     "one connection keeps",
		"ms_tcp_nodelay=maybe":                "true or false",
		"ms_inject_delay_probability=NaN":     "from 0 to 1",
		"admin_socket_mode=432":               "octal",
		"metrics_listen=9090":                 "HOST:PORT",
		"ms_routers=a:1,b":                    `for "b", write HOST:PORT`,
		"public_addr=v1:192.0.2.1:6789":       "msgr1",
		"public_addr=192.0.2.1:70000":         "HOST:PORT",
		"ms_router_allow=everyone":            "ms_router_allow cannot be",
		"ms_router_peer_buffer_credits=2000":  "more than the pool",
	} {
		_, err := Load(Sources{Set: []string{pair}})
		wantError(t, pair, err, want)
	}
	_, err := Load(Sources{Name: "app"})
	wantError(t, "a name with no type", err, "TYPE.ID")
}

func TestWhatIsShownLoadsAsItself(t *testing.T) {
	for _, sources := range []Sources{{}, {File: "testdata/ceph.conf", Name: "client.app"}} {
		want := mustLoad(t, sources).Values()
		var pairs []string
		for name, value := range want {
			pairs = append(pairs, name+"="+value)
		}
		wantValues(t, "loaded again", mustLoad(t, Sources{Set: pairs}).Values(), want)
	}
}

func TestStrongerSourceWins(t *testing.T) {
	options := []string{"ms_max_connections", "ms_max_handshakes", "ms_tcp_rcvbuf", "ms_tcp_listen_backlog"}
	t.Setenv("MSGR_MS_MAX_CONNECTIONS", "")
	t.Setenv("MSGR_MS_TCP_RCVBUF", "3")
	t.Setenv("MSGR_MS_TCP_LISTEN_BACKLOG", "3")
	t.Setenv("MSGR_SERVICE_HOST", "of another program")
	got := mustLoad(t, Sources{
		Defaults: []string{options[0] + "=1", options[1] + "=1", options[2] + "=1", options[3] + "=1"},
		File:     write(t, "a.conf", "[global]\nms type = async+dpdk\n"+strings.Join(options[1:], "=2\n")+"=2"),
		Set:      []string{options[3] + "=9", "MS-TCP-listen backlog = 4", "ms_type=rdma"},
	}).Values()
	wantValues(t, "layered", got, map[string]string{options[0]: "1", options[1]: "2", options[2]: "3", options[3]: "4", "ms_type": "async+rdma"})
}

func TestBadEnvironmentIsNamed(t *testing.T) {
	for variable, want := range map[string]string{
		"MSGR_MS_TYPE": "MSGR_MS_TYPE: ms_type cannot be", "MSGR_MS_TYP": "the nearest is ms_type", "MSGR_KEYRNG": "the nearest is keyring",
	} {
		t.Run(variable, func(t *testing.T) {
			t.Setenv(variable, "x")
			_, err := Load(Sources{})
			wantError(t, variable, err, variable, want)
		})
	}
}

func TestFlagsLeaveTheProgramsOwnAlone(t *testing.T) {
	flags := pflag.NewFlagSet("app", pflag.ContinueOnError)
	name := flags.StringP("name", "c", "", "")
	var s Sources
	s.AddFlags(flags)
	if err := flags.Parse(strings.Fields("-c mine --config f --set ms_routers=a:1,b:2 --stack rdma --admin-socket p")); err != nil {
		t.Fatal(err)
	}
	want := Sources{File: "f", Set: []string{"ms_routers=a:1,b:2", "ms_type=rdma", "admin_socket=p"}}
	if !reflect.DeepEqual(s, want) || *name != "mine" {
		t.Errorf("got %+v and the name %q, want %+v and mine", s, *name, want)
	}
}

func TestOptionsReachTheirFields(t *testing.T) {
	c := mustLoad(t, Sources{Name: "osd.3", Set: strings.Fields(`
		public_addr=192.0.2.1:7 public_bind_addr=10.0.0.1 ms_bind_before_connect=true mon_host=v2:192.0.2.9:3300
		ms_max_message_size=1 ms_send_queue_bytes=2 ms_recv_queue_bytes=3 ms_stall_timeout=4 ms_keepalive_interval=5 ms_session_timeout=6
		ms_send_throttle_bytes=7 ms_dispatch_throttle_bytes=0 ms_max_connections=9 ms_max_handshakes=10 ms_connection_ready_timeout=11
		ms_initial_backoff=12 ms_max_backoff=13
		ms_inject_socket_failures=14 ms_inject_data_corruption=15 ms_inject_delay_probability=0.5 ms_inject_delay_max=16
		ms_tcp_nodelay=false ms_tcp_rcvbuf=17 ms_tcp_listen_backlog=18 ms_tcp_polling_us=0
		ms_async_rdma_provider=shm ms_async_rdma_dialect=ceph ms_async_rdma_fallback=true ms_async_rdma_device_name=d
		ms_async_rdma_port_num=2 ms_async_rdma_gid_idx=0 ms_async_rdma_buffer_size=2K ms_async_rdma_send_buffers=19
		ms_async_rdma_receive_buffers=0 ms_async_rdma_inline_threshold=20 ms_async_rdma_polling_us=21 ms_async_rdma_sl=0
		ms_async_rdma_dscp=22 ms_async_rdma_credits=23 ms_async_rdma_peer_credits=24 ms_async_rdma_peer_credits_hiw=25
		ms_async_rdma_concurrent_sends=26 ms_async_rdma_timeout=27 ms_async_rdma_keepalive=0 ms_async_rdma_peer_timeout=28
		ms_async_rdma_retry_count=1 ms_async_rdma_rnr_retry_count=7 ms_async_op_threads=29 ms_crc_data=false ms_share_stalls=none`)})
	const s = time.Second
	local := netip.MustParseAddr("10.0.0.1")
	m := must(c.MessengerOptions())
	policy := m.Policy(messenger.Peer{})
	m.Policy, m.Security = nil, messenger.Security{NoDataCRC: m.Security.NoDataCRC}
	for _, pair := range [][2]any{
		{policy, messenger.Policy{MaxMessage: 1, SendBytes: 2, RecvBytes: 3, StallTimeout: 4 * s, Keepalive: 5 * s, SessionTimeout: 6 * s}},
		{m, messenger.Options{
			Name: "osd.3", Advertise: "192.0.2.1:7", TotalSendBytes: 7, TotalRecvBytes: manyBytes, MaxConns: 9, MaxHandshakes: 10,
			HandshakeTimeout: 11 * s, Security: messenger.Security{NoDataCRC: true}, Workers: 29, ShareStalls: messenger.ShareNone, InitialBackoff: 12 * s, MaxBackoff: 13 * s,
			Faults: messenger.Faults{SocketFailures: 14, Corruption: 15, DelayProbability: 0.5, DelayMax: 16 * s},
		}},
		{c.settings.listenAddr(), "10.0.0.1:7"},
		{must(c.Monitors()), []string{"192.0.2.9:3300"}},
		{c.settings.posixOptions(), posix.Options{Nagle: true, ReceiveBuffer: 17, Backlog: 18, Polling: off, LocalAddr: local}},
		{c.RDMAOptions(), rdma.Options{
			Provider: "shm", Dialect: "ceph", Fallback: true, DeviceName: "d", PortNum: 2, GIDIndex: new(0), BufferSize: 2048,
			SendBuffers: 19, ReceiveBuffers: manyItems, InlineThreshold: 20, Polling: 21 * time.Microsecond, ServiceLevel: new(0),
			DSCP: new(22), Credits: 23, PeerCredits: 24, PeerCreditsHiw: 25, ConcurrentSends: 26, Timeout: 27 * s, Keepalive: off,
			PeerTimeout: 28 * s, RetryCount: new(1), RNRRetryCount: new(7), Workers: 29, HandshakeTimeout: 11 * s, LocalAddr: local,
		}},
	} {
		if !reflect.DeepEqual(pair[0], pair[1]) {
			t.Errorf("got %+v, want %+v", pair[0], pair[1])
		}
	}
}

func TestKeyringDecidesAuthentication(t *testing.T) {
	missing := "keyring=" + t.TempDir() + "/missing"
	for _, tt := range []struct {
		set  []string
		want string // the two auth lists and the two mode lists
		err  string
	}{
		{set: nil, want: "none none crc crc"},
		{set: []string{missing}, want: "cephx cephx secure secure", err: "no keyring is at"},
		{set: []string{missing, "auth_client_required=none", "auth_service_required=none"}, want: "none none crc crc"},
		{set: []string{missing, "auth_client_required=cephx none", "auth_service_required=none"}, want: "cephx,none none  crc"},
		{set: []string{missing, "ms_service_mode=crc"}, want: "cephx cephx secure crc", err: "no keyring is at"},
		{set: []string{"keyring=" + write(t, "k", "nonsense")}, want: "cephx cephx secure secure", err: "line 1"},
	} {
		c := mustLoad(t, Sources{Set: tt.set})
		v := c.Values()
		if got := strings.Join([]string{v["auth_client_required"], v["auth_service_required"], v["ms_client_mode"], v["ms_service_mode"]}, " "); got != tt.want {
			t.Errorf("%q: got %q, want %q", tt.set, got, tt.want)
		}
		if _, err := c.MessengerOptions(); tt.err != "" {
			wantError(t, tt.want, err, tt.err)
		} else if err != nil {
			t.Errorf("%q: %v", tt.set, err)
		}
	}
	v := mustLoad(t, Sources{Name: "client.app", Set: []string{"auth_client_required=cephx"}}).Values()
	if paths := strings.Split(v["keyring"], ","); !slices.Contains(paths, "/etc/ceph/ceph.client.app.keyring") || v["auth_service_required"] != "cephx" {
		t.Errorf("cephx with no keyring: got %q and listening with %q, want Ceph's places and cephx", paths, v["auth_service_required"])
	}
}
