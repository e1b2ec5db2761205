package rdma

import (
	"sync"
	"testing"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs/fake"
	"github.com/asyncmsgr/msgr/stack/stacktest"
)

func workersTakeTurns(t *testing.T, on fabric) {
	const workers, each = 3, 2
	a, b := on(t, Options{Workers: workers}, Options{Workers: workers})
	listener := b.listen()
	var all sync.WaitGroup
	for range workers * each {
		near, far := a.dial(listener)
		all.Go(func() { transfer(t, near, far, pattern(100)) })
	}
	all.Wait()
	for _, w := range a.workers {
		if got := w.counters.SentChunks.Load(); got != each {
			t.Errorf("worker %d sent %d records, want %d", w.number, got, each)
		}
	}
	a.want("tx_bytes", workers*each*100)
	b.want("rx_chunks", workers*each)
	b.want("active_queue_pair", workers*each)
	b.want("rx_bufs_in_use_max", workers*each*restReceives)
	if got := b.pool("short_receive").Posted; got != workers*each*restReceives || len(b.Dump().Devices) != 1 {
		t.Errorf("the dump has %d receives posted, in %+v", got, b.Dump().Devices)
	}
}

func TestWorkersTakeTurnsAndTheirCountersAddUp(t *testing.T) { eachFabric(t, workersTakeTurns) }

func TestMemlockLimitBoundsTheWorkers(t *testing.T) {
	a, b := onFake(fake.Config{Pinnable: 2 * verbs.PinnedPerWorker})(t, Options{Workers: 8}, Options{})
	listener := b.listen()
	for range 8 {
		a.dial(listener)
	}
	if got := len(a.openDevices()); got != 2 {
		t.Errorf("%d workers opened the device, want 2", got)
	}
}

func TestWorkerThatCannotOpenTheDeviceIsPassedOver(t *testing.T) {
	a, b := onFake(fake.Config{})(t, Options{Workers: 2}, Options{})
	listener := b.listen()
	a.dial(listener)
	for range 3 {
		a.host.FailCall(fake.Open, 1)
		near, far := a.dial(listener)
		transfer(t, near, far, pattern(100))
	}
	a.awaitLog("a worker cannot open the device")
}

func TestPortEventCountsOnceForAllWorkers(t *testing.T) {
	a, b := onFake(fake.Config{})(t, Options{Workers: 3}, Options{})
	listener := b.listen()
	for range 3 {
		a.dial(listener)
	}
	a.host.Inject(verbs.Event{Kind: verbs.PortUp, Port: 1})
	for _, d := range a.openDevices() {
		d.settleEvents()
	}
	a.want("total_async_events", 1)
}

func TestSeveralWorkersConform(t *testing.T) {
	a, b := onShm(t, Options{Workers: 4}, Options{Workers: 3})
	// These stay, so that the suite runs on later workers.
	listener := b.listen()
	for range 2 {
		a.dial(listener)
	}
	stacktest.Run(t, a.Stack, b.Stack, b.addr)
}
