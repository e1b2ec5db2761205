package posix_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/posix"
)

const echoVariable = "POSIX_TEST_ECHO"

// TestEchoProcess is the benchmarks' peer. It ends with its standard input.
func TestEchoProcess(t *testing.T) {
	kind := os.Getenv(echoVariable)
	if kind == "" {
		t.Skip("runs as a child of the benchmarks")
	}
	_, inner := listen(t, posix.Options{})
	l := stack.NetListener(inner)
	if kind == "net" {
		var config net.ListenConfig
		config.SetMultipathTCP(false)
		var err error
		l, err = config.Listen(t.Context(), "tcp", "127.0.0.1:0")
		must(t, err)
	}
	defer l.Close()
	fmt.Println(l.Addr())
	go func() {
		for c, err := l.Accept(); err == nil; c, err = l.Accept() {
			go func() {
				defer c.Close()
				_, _ = io.Copy(struct{ io.Writer }{c}, struct{ io.Reader }{c}) // not by splice
			}()
		}
	}()
	_, _ = io.Copy(io.Discard, os.Stdin)
}

// echoDialer starts an echo process, and returns a way to dial it by the same kind of socket.
func echoDialer(b *testing.B, kind string) func() net.Conn {
	child := exec.Command(os.Args[0], "-test.run=TestEchoProcess")
	child.Env = append(os.Environ(), echoVariable+"="+kind)
	in, err := child.StdinPipe()
	must(b, err)
	out, err := child.StdoutPipe()
	must(b, err)
	must(b, child.Start())
	s := posix.New(posix.Options{})
	b.Cleanup(func() {
		s.Close()
		in.Close()
		must(b, child.Wait())
	})
	line, err := bufio.NewReader(out).ReadString('\n')
	must(b, err)
	return func() (c net.Conn) {
		if addr := strings.TrimSpace(line); kind == "net" {
			c, err = net.Dial("tcp", addr)
		} else {
			c, err = s.Dial(context.Background(), addr)
		}
		must(b, err)
		b.Cleanup(func() { c.Close() })
		return c
	}
}

// pingPong returns the times of the 64-byte round trips that conns make in a while.
func pingPong(b *testing.B, conns []net.Conn) []time.Duration {
	times := make([][]time.Duration, len(conns))
	end := time.Now().Add(100 * time.Millisecond)
	var all sync.WaitGroup
	for i, c := range conns {
		all.Go(func() {
			p := make([]byte, 64)
			for began := time.Now(); began.Before(end); began = time.Now() {
				_, err := c.Write(p)
				if err == nil {
					_, err = io.ReadFull(c, p)
				}
				if err != nil {
					b.Error(err)
					return
				}
				times[i] = append(times[i], time.Since(began))
			}
		})
	}
	all.Wait()
	return slices.Concat(times...)
}

// BenchmarkRoundTrip takes turns with net.Conn, between two processes, and reports ratios to it.
func BenchmarkRoundTrip(b *testing.B) {
	for _, count := range []int{1, 4, 256} {
		b.Run(fmt.Sprint("conns=", count), func(b *testing.B) {
			var conns [2][]net.Conn
			for i, kind := range []string{"posix", "net"} {
				dial := echoDialer(b, kind)
				for range count {
					conns[i] = append(conns[i], dial())
				}
			}
			var ours, theirs []time.Duration
			for b.Loop() {
				ours = append(ours, pingPong(b, conns[0])...)
				theirs = append(theirs, pingPong(b, conns[1])...)
			}
			slices.Sort(ours)
			slices.Sort(theirs)
			micros := func(times []time.Duration, percent int) float64 { return times[len(times)*percent/100].Seconds() * 1e6 }
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(micros(ours, 50), "p50-us")
			b.ReportMetric(micros(ours, 99), "p99-us")
			b.ReportMetric(micros(ours, 50)/micros(theirs, 50), "p50/net")
			b.ReportMetric(micros(ours, 99)/micros(theirs, 99), "p99/net")
			b.ReportMetric(float64(len(ours))/float64(len(theirs)), "rate/net")
		})
	}
}
