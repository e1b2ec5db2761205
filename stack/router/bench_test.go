package router_test

import (
	"io"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/asyncmsgr/msgr/internal/test/testenv"
	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/router"
)

const benchBytes = 64 << 20

// bulk returns how long benchBytes take from near to far.
func bulk(b *testing.B, near, far net.Conn) time.Duration {
	out, in := make([]byte, 1<<20), make([]byte, 1<<20)
	var writer sync.WaitGroup
	defer writer.Wait()
	began := time.Now()
	writer.Go(func() {
		for range benchBytes / len(out) {
			if _, err := near.Write(out); err != nil {
				b.Error(err)
				return
			}
		}
	})
	for range benchBytes / len(in) {
		_, err := io.ReadFull(far, in)
		must(b, err)
	}
	return time.Since(began)
}

func benchRouter(b *testing.B) (*router.Server, stack.Listener) {
	l, err := tcp(b).Listen(b.Context(), "127.0.0.1:0")
	must(b, err)
	return startRouter(b, "127.0.0.1:0", router.Options{Stack: tcp(b), Allow: rules(b, l.Addr().String())}), l
}

// copyRelay returns the ends of a stream to l that io.Copy relays through user space.
func copyRelay(b *testing.B, l stack.Listener) (near, far net.Conn) {
	var config net.ListenConfig
	config.SetMultipathTCP(false)
	relay, err := config.Listen(b.Context(), "tcp", "127.0.0.1:0")
	must(b, err)
	defer relay.Close()
	near, err = tcp(b).Dial(b.Context(), relay.Addr().String())
	must(b, err)
	in, err := relay.Accept()
	must(b, err)
	out, err := net.Dial("tcp", l.Addr().String())
	must(b, err)
	far, err = l.Accept()
	must(b, err)
	go func() {
		defer in.Close()
		defer out.Close()
		_, _ = io.Copy(struct{ io.Writer }{out}, struct{ io.Reader }{in}) // not by splice
	}()
	return near, far
}

func reportRates(b *testing.B, ours, theirs time.Duration, ratio string) {
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(b.N)*benchBytes/ours.Seconds()/1e9, "GB/s")
	b.ReportMetric(float64(theirs)/float64(ours), ratio)
}

func BenchmarkBulkBesideCopy(b *testing.B) {
	r, l := benchRouter(b)
	near, far := connect(b, through(b, tcp(b), r.Addr().String()), l)
	plainNear, plainFar := copyRelay(b, l)
	var routed, plain time.Duration
	for b.Loop() {
		routed += bulk(b, near, far)
		plain += bulk(b, plainNear, plainFar)
	}
	reportRates(b, routed, plain, "rate/io.Copy")
}

// Two routers take turns. On one, another source has 32 streams to a frozen destination.
func BenchmarkBulkBesideFrozenDestination(b *testing.B) {
	calm, calmListener := benchRouter(b)
	jammed, jammedListener := benchRouter(b)
	flooder := through(b, tcp(b), jammed.Addr().String())
	for range 32 {
		near, _ := connect(b, flooder, jammedListener)
		go func() {
			for p := make([]byte, 1<<20); ; {
				if _, err := near.Write(p); err != nil {
					return
				}
			}
		}()
	}
	testenv.Eventually(b, "the source to reach its cap", func() bool {
		findings := jammed.Diagnose()
		return len(findings) == 1 && findings[0].Cause == stack.RouterBuffersExhausted
	})
	calmNear, calmFar := connect(b, through(b, tcp(b), calm.Addr().String()), calmListener)
	near, far := connect(b, through(b, tcp(b), jammed.Addr().String()), jammedListener)
	var beside, alone time.Duration
	for b.Loop() {
		beside += bulk(b, near, far)
		alone += bulk(b, calmNear, calmFar)
	}
	reportRates(b, beside, alone, "rate/alone")
}
