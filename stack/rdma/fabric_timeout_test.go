package rdma

import (
	"os/exec"
	"testing"
	"time"
)

// dropAll makes the fabric lose all that leaves rxe1, with the link still up.
func dropAll(t *testing.T) {
	qdisc := func(args ...string) {
		if out, err := exec.Command("tc", append([]string{"qdisc"}, args...)...).CombinedOutput(); err != nil {
			t.Fatalf("tc: %v\n%s", err, out)
		}
	}
	qdisc("add", "dev", "eth1", "root", "netem", "loss", "100%")
	t.Cleanup(func() { qdisc("del", "dev", "eth1", "root") })
}

func TestLabSilentFabricExhaustsTheRetries(t *testing.T) {
	l := fabric(onSoftRoCE).link(t, Options{})
	dropAll(t)
	mustWrite(t, l.near, pattern(10))
	wantErrorText(t, readError(l.near), "transport retries exceeded")
	l.a.want("tx_retry_errors", 1)
}

func TestLabSendTimesOutInTheActiveQueue(t *testing.T) {
	l := fabric(onSoftRoCE).link(t, Options{Timeout: time.Second, RetryCount: new(7)}) // for ever, to Soft-RoCE
	dropAll(t)
	mustWrite(t, l.near, pattern(10))
	if report := wantTimeout(t, l.a, l.near, readError(l.near), QueueActive); report.SendsInFlight != 1 {
		t.Errorf("got %v, want 1 send in flight", report)
	}
}

// With no credits, the ceph dialect leans on the device's receiver-not-ready retries.
func TestLabCephDialectOutlastsALateReader(t *testing.T) {
	l := fabric(onSoftRoCE).link(t, Options{Dialect: DialectCeph, BufferSize: 1 << 10})
	receives := l.far.(*socket).terms.CephReceives
	p := pattern(2 * receives << 10)
	written := goWrite(l.near, p)
	l.b.await("inqueue_rx_chunks", receives)
	mustRead(t, l.far, p)
	if err := <-written; err != nil {
		t.Fatal(err)
	}
}
