//go:build linux

package rdma_test

import (
	"log/slog"
	"net/netip"
	"strings"
	"testing"

	"github.com/asyncmsgr/msgr/internal/test/testenv"
	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/rdma"
)

func TestLabEachEndUsesTheDeviceOfItsAddress(t *testing.T) {
	r := newLabRig(t, messenger.Lossy)
	r.exchange(2 * len(labSizes))
	for device, host := range map[string]labHost{"rxe0": r.server, "rxe1": r.client} {
		got := host.Dump().Conns[0].Socket
		if want := device + "/1 GID 1 (RoCE v2"; got.Provider != "ibverbs" || !strings.HasPrefix(got.Reason, want) || got.RDMA.MTU != 4096 {
			t.Errorf("got %s, %q, MTU %d; want ibverbs, %q, 4096", got.Provider, got.Reason, got.RDMA.MTU, want)
		}
		for _, counter := range []string{"rx_pulled_bytes", "inline_call_count"} {
			if host.count(t, counter) == 0 {
				t.Errorf("%s: %s did not move", device, counter)
			}
		}
	}
}

func TestLabPortCountersFollowTheTraffic(t *testing.T) {
	r := newLabRig(t, messenger.Lossy)
	var ports []string
	for _, section := range r.client.counters.Snapshot() {
		if section.Name == "AsyncMessenger::RDMAPort" {
			ports = append(ports, section.Labels["device"]+"/"+section.Labels["port"])
		}
	}
	if len(ports) != 1 || ports[0] != "rxe1/1" {
		t.Errorf("got the counters of %q, want those of rxe1/1", ports)
	}
	before := r.client.count(t, "sent_pkts")
	r.exchange(len(labSizes))
	const packets = 400 << 10 / 4096
	testenv.Eventually(t, "sent_pkts to rise", func() bool { return r.client.count(t, "sent_pkts") >= before+packets })
}

func TestLabEndsUseTheSmallerMTU(t *testing.T) {
	testenv.Lab(t)
	labRun(t, "ip", "link", "set", "eth1", "mtu", "1500")
	defer labRun(t, "ip", "link", "set", "eth1", "mtu", "4200")
	r := newLabRig(t, messenger.Lossy)
	r.exchange(len(labSizes))
	for _, host := range []labHost{r.server, r.client} {
		if got := host.Dump().Conns[0].Socket.RDMA; got.MTU != 1024 {
			t.Errorf("%s uses an MTU of %d, want 1024", got.Device, got.MTU)
		}
	}
}

func TestLabForcedWrongChoiceFailsAtStart(t *testing.T) {
	addr0, addr1 := testenv.Lab(t)
	for option, o := range map[string]rdma.Options{
		"device_name": {DeviceName: "mlx5_0"}, "port_num": {PortNum: 2}, "gid_idx": {GIDIndex: new(9)},
	} {
		for _, o.Fallback = range []bool{false, true} {
			_, err := rdma.New(o)
			wantLabError(t, err, "ms_async_rdma_"+option, "DEVICE  PORT", addr0, addr1)
		}
	}
}

// labDial connects two stacks with the same options, and returns the dialer's view.
func labDial(t *testing.T, o rdma.Options, from, to string) (stack.Status, error) {
	o.Logger = slog.New(slog.NewTextHandler(t.Output(), nil))
	server, err := rdma.New(o)
	labCheck(t, err)
	defer server.Close()
	o.LocalAddr = netip.MustParseAddr(from)
	client, err := rdma.New(o)
	labCheck(t, err)
	defer client.Close()
	listener, err := server.Listen(t.Context(), to+":0")
	labCheck(t, err)
	near, err := client.Dial(t.Context(), listener.Addr().String())
	if err != nil {
		return stack.Status{}, err
	}
	far, err := listener.Accept()
	labCheck(t, err)
	_, err = near.Write([]byte{1})
	labCheck(t, err)
	_, err = far.Read(make([]byte, 1))
	return near.Status(), err
}

func TestLabEachConnectionSaysWhatItChose(t *testing.T) {
	addr0, addr1 := testenv.Lab(t)
	const management = "198.51.100.1" // on no RDMA port
	labRun(t, "ip", "address", "add", management, "dev", "lo")
	defer labRun(t, "ip", "address", "del", management+"/32", "dev", "lo")
	const device = rdma.ProviderIBVerbs
	for name, tt := range map[string]struct {
		options          rdma.Options
		from, to         string
		provider, reason string
	}{
		"fallback prefers the device": {rdma.Options{Fallback: true}, addr1, addr0, device, "rxe1/1 GID 1 (RoCE v2, " + addr1 + "): holds"},
		"loopback":                    {rdma.Options{}, "127.0.0.1", "127.0.0.1", device, "rxe0/1 GID 1 (RoCE v2, " + addr0 + "): the first usable"},
		"forced":                      {rdma.Options{DeviceName: "rxe1"}, management, management, device, `set by ms_async_rdma_device_name="rxe1"`},
		"no guess, so shm":            {rdma.Options{}, management, management, rdma.ProviderShm, "is on no RDMA port"},
		"no guess, so TCP":            {rdma.Options{Provider: device, Fallback: true}, management, management, "tcp", "is on no RDMA port"},
	} {
		got, err := labDial(t, tt.options, tt.from, tt.to)
		if err != nil || got.Provider != tt.provider || !strings.Contains(got.Reason, tt.reason) {
			t.Errorf("%s: got %s, %q, %v; want %s, %q", name, got.Provider, got.Reason, err, tt.provider, tt.reason)
		}
	}
	_, err := labDial(t, rdma.Options{Provider: device}, management, management)
	wantLabError(t, err, "is on no RDMA port", "DEVICE  PORT")
}
