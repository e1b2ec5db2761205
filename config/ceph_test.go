package config

import (
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/asyncmsgr/msgr/internal/test/testenv"
)

// cephConf returns every option as Ceph's own parser sees it.
func cephConf(t *testing.T, path, name string) map[string]string {
	t.Helper()
	testenv.Need(t, "ceph-conf")
	out, err := exec.CommandContext(t.Context(), "ceph-conf", "-c", path, "-n", name, "--show-config").Output()
	if err != nil {
		t.Fatalf("ceph-conf on %s: %v", path, err)
	}
	values := map[string]string{}
	for line := range strings.Lines(string(out)) {
		key, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " = ")
		values[key] = value
	}
	return values
}

func TestFileMeansWhatItMeansToCeph(t *testing.T) {
	path := write(t, "east.conf", `; every turn of the grammar
[osd.1]
ms max backoff = 3 ; the entity's section wins, wherever it stands
mon_host = a\#b\;c\\d\e#comment
[global]
ms_max_backoff = 1
ms   initial   backoff=0.5
ms_tcp_rcvbuf = 1
ms_tcp_rcvbuf = 64K
ms_async_rdma_send_buffers = 64K
ms_async_rdma_buffer_size = 32Ki
ms_dispatch_throttle_bytes = 10MB
ms_async_rdma_sl = 010
ms_tcp_nodelay = False
ms_async_rdma_device_name = "a \"b\" " # quoted
mon_host = one,\
   two
run dir = /run/$cluster
admin_socket = $run_dir/${name}-$type-$id-$num-$host-$unknown.asok
keyring = '%(a)s `+"`b`"+` = c'

[osd]
ms_max_backoff = 2
osd data = /srv/$cluster-$id
[client.rgw.gateway-1]
ms_tcp_rcvbuf = 1M
[osd]
keyring = $osd_data/keyring
`)
	compared := strings.Fields(`ms_max_backoff ms_initial_backoff ms_tcp_rcvbuf ms_async_rdma_send_buffers ms_async_rdma_buffer_size
		ms_dispatch_throttle_bytes ms_async_rdma_sl ms_tcp_nodelay ms_async_rdma_device_name mon_host admin_socket keyring`)
	for _, name := range []string{"osd.1", "osd.2", "client.rgw.gateway-1"} {
		theirs, want := cephConf(t, path, name), map[string]string{}
		for _, option := range compared {
			want[option] = theirs[option]
			if number, err := strconv.ParseFloat(theirs[option], 64); err == nil {
				want[option] = strconv.FormatFloat(number, 'f', -1, 64)
			}
		}
		wantValues(t, name, mustLoad(t, Sources{File: path, Name: name}).Values(), want)
	}
}

// No option of Ceph's may be taken for a misspelling, and no default of Ceph's refused.
func TestEveryOptionOfCephLoads(t *testing.T) {
	all := cephConf(t, write(t, "ceph.conf", "[global]\n"), "osd.0")
	if len(all) < 1000 {
		t.Fatalf("ceph-conf showed only %d options", len(all))
	}
	text := "[global]\n"
	for key, value := range all {
		text += key + " = " + strconv.Quote(value) + "\n"
	}
	mustLoad(t, Sources{File: write(t, "ceph.conf", text), Name: "osd.0"})
}
