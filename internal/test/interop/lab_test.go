package interop

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/asyncmsgr/msgr/internal/test/cephtest"
	"github.com/asyncmsgr/msgr/internal/test/testenv"
	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/perfcounters"
	"github.com/asyncmsgr/msgr/stack/rdma"
)

// cephOnRDMA puts Ceph on the lab's first port, with pools that fit the lab's memory.
const cephOnRDMA = `ms_async_rdma_device_name = rxe0
ms_async_rdma_gid_idx = 1
ms_async_rdma_send_buffers = 64
ms_async_rdma_receive_buffers = 256
ms_async_rdma_receive_queue_len = 128
ms_async_rdma_polling_us = 0`

// cephFlags turns such lines into the arguments of a client.
func cephFlags(conf string) []string {
	return strings.Fields("--ms_type=async+rdma " + strings.NewReplacer(" = ", "=", "ms_", "--ms_").Replace(conf))
}

// A labStack is on ibverbs, so that no test passes over shm or TCP.
type labStack struct {
	*rdma.Stack
	counters perfcounters.Registry
}

func newLabStack(t *testing.T, host, dialect string) *labStack {
	t.Helper()
	return newLabStackWith(t, rdma.Options{Dialect: dialect, LocalAddr: netip.MustParseAddr(host)})
}

func newLabStackWith(t *testing.T, o rdma.Options) *labStack {
	t.Helper()
	s := new(labStack)
	o.Provider, o.Counters = rdma.ProviderIBVerbs, &s.counters
	s.Stack = must(rdma.New(o))(t)
	t.Cleanup(func() { s.Close() })
	return s
}

func (s *labStack) wantReceived(t *testing.T, least int) {
	t.Helper()
	if got, _ := s.counters.Read("AsyncMessenger::RDMAWorker-0", "rx_bytes"); got.Count < uint64(least) {
		t.Errorf("%d bytes came over RDMA, want at least %d", got.Count, least)
	}
}

// The subtests share a monitor, which is slow to start under emulation.
func TestLabCephOverRDMA(t *testing.T) {
	theirs, ours := testenv.Lab(t)
	cluster := cephtest.Start(t, cephtest.Options{RDMA: true, Host: theirs, Conf: cephOnRDMA + "\nmon_config_key_max_entry_size = 1M"})

	for _, mode := range []messenger.Mode{messenger.ModeSecure, messenger.ModeCRC} {
		t.Run("we dial a monitor,"+string(mode), func(t *testing.T) {
			s, options := newLabStack(t, ours, rdma.DialectCeph), withKeyring(t, cluster.Keyring)
			options.Stack, options.Security.DialModes = s, []messenger.Mode{mode}
			c := dial(t, cluster.Monitors, options)
			long := strings.Repeat(t.Name(), 10000) // several of Ceph's 128 KiB chunks, each way
			c.wantEcho(t, long)
			s.wantReceived(t, len(long))
			c.wantEncrypted(t, mode == messenger.ModeSecure)
		})
	}

	t.Run("ceph pings us, and a native dialer shares the listener", func(t *testing.T) {
		s, options := newLabStack(t, ours, rdma.DialectNative), withKeyring(t, cluster.Keyring)
		options.Stack = s
		addr, counts := serveAsMonitor(t, ours, options)
		wantPong(t, must(cephtest.Ping(addr, cluster.Keyring, cephFlags(cephOnRDMA)...))(t), "client.admin")
		s.wantReceived(t, 1)
		counts.wantEncrypted(t, true)

		options.Stack = newLabStack(t, theirs, rdma.DialectNative)
		native := must(messenger.New(options))(t)
		defer native.Close()
		must(native.Dial(patient(t), addr))(t)
	})

	for name, tt := range map[string]struct {
		options messenger.Options
		advice  string
	}{
		"the wrong dialect": {messenger.Options{Stack: newLabStack(t, ours, rdma.DialectNative)}, "ms_async_rdma_dialect=ceph"},
		"the wrong stack":   {messenger.Options{}, "the same ms_type"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel() // Ceph says nothing, so each waits for its deadline
			m := must(messenger.New(tt.options))(t)
			defer m.Close()
			if _, err := m.Dial(patient(t), cluster.Monitors[0]); err == nil || !strings.Contains(err.Error(), tt.advice) {
				t.Errorf("got %v, want %q in it", err, tt.advice)
			}
		})
	}
}
