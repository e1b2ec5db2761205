package posix_test

import (
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/posix"
)

const echoVariable = "POSIX_TEST_ECHO"

// The contenders, as indexes.
const (
	ours = iota
	plain
)

// TestEchoProcess is the benchmarks' peer. It ends with its standard input.
func TestEchoProcess(t *testing.T) {
	if os.Getenv(echoVariable) == "" {
		t.Skip("runs as a child of the benchmarks")
	}
	_, posixListener := listen(t, posix.Options{})
	var config net.ListenConfig
	config.SetMultipathTCP(false)
	netListener, err := config.Listen(t.Context(), "tcp", "127.0.0.1:0")
	must(t, err)
	defer netListener.Close()
	for _, l := range []net.Listener{ours: stack.NetListener(posixListener), plain: netListener} {
		fmt.Println(l.Addr())
		go func() {
			for c, err := l.Accept(); err == nil; c, err = l.Accept() {
				go func() {
					defer c.Close()
					_, _ = io.Copy(struct{ io.Writer }{c}, struct{ io.Reader }{c}) // not by splice
				}()
			}
		}()
	}
	_, _ = io.Copy(io.Discard, os.Stdin)
}

// echoConns starts an echo process, and returns count connections to it for each contender.
func echoConns(b *testing.B, count int) (conns [2][]net.Conn) {
	child := exec.Command(os.Args[0], "-test.run=TestEchoProcess")
	child.Env = append(os.Environ(), echoVariable+"=1")
	in, err := child.StdinPipe()
	must(b, err)
	out, err := child.StdoutPipe()
	must(b, err)
	must(b, child.Start())
	b.Cleanup(func() {
		in.Close()
		must(b, child.Wait())
	})
	var addrs [2]string
	_, err = fmt.Fscan(out, &addrs[ours], &addrs[plain])
	must(b, err)
	s := posix.New(posix.Options{})
	for range count {
		socket, err := s.Dial(b.Context(), addrs[ours])
		must(b, err)
		conn, err := net.Dial("tcp", addrs[plain])
		must(b, err)
		b.Cleanup(func() { _, _ = socket.Close(), conn.Close() })
		conns[ours], conns[plain] = append(conns[ours], socket), append(conns[plain], conn)
	}
	return conns
}

// pingPong returns the times of the 64-byte round trips that conns make in a while.
func pingPong(b *testing.B, conns []net.Conn, pause time.Duration) []time.Duration {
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
				time.Sleep(pause)
			}
		})
	}
	all.Wait()
	return slices.Concat(times...)
}

// takeTurns measures each contender in turn, and reports ours as ratios to net.Conn.
func takeTurns(b *testing.B, measure func(contender int) []time.Duration) {
	var times [2][]time.Duration
	for b.Loop() {
		for i := range times {
			times[i] = append(times[i], measure(i)...)
		}
	}
	micros := func(contender, percent int) float64 {
		slices.Sort(times[contender])
		return times[contender][len(times[contender])*percent/100].Seconds() * 1e6
	}
	b.ReportMetric(0, "ns/op")
	for _, percent := range []int{50, 99} {
		b.ReportMetric(micros(ours, percent), fmt.Sprintf("p%d-us", percent))
		b.ReportMetric(micros(ours, percent)/micros(plain, percent), fmt.Sprintf("p%d/net", percent))
	}
	b.ReportMetric(float64(len(times[ours]))/float64(len(times[plain])), "rate/net")
}

func BenchmarkRoundTrip(b *testing.B) {
	for _, count := range []int{1, 4, 256} {
		b.Run(fmt.Sprint("conns=", count), func(b *testing.B) {
			conns := echoConns(b, count)
			takeTurns(b, func(contender int) []time.Duration { return pingPong(b, conns[contender], 0) })
		})
	}
}

// BenchmarkBystander times a seldom used net.Conn between two processes that
// keep another connection busy.
func BenchmarkBystander(b *testing.B) {
	conns := echoConns(b, 2)
	takeTurns(b, func(contender int) []time.Duration {
		var busy sync.WaitGroup
		defer busy.Wait()
		busy.Go(func() { pingPong(b, conns[contender][:1], 0) })
		return pingPong(b, conns[plain][1:], 2*time.Millisecond)
	})
}
