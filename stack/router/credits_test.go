package router_test

import (
	"bytes"
	"io"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/router"
)

// flood opens streams whose destination does not read, and returns the destination's ends.
func (s *site) flood(source stack.Stack, streams int) (frozen []stack.Socket) {
	for range streams {
		near, far := s.connect(source)
		push(near, moreThanFitsInPath)
		frozen = append(frozen, far)
	}
	synctest.Wait()
	return frozen
}

func (s *site) thaw(frozen []stack.Socket) {
	var readers sync.WaitGroup
	for _, far := range frozen {
		readers.Go(func() { pull(s, far, moreThanFitsInPath) })
	}
	readers.Wait()
	time.Sleep(time.Second)
}

func (s *site) wantProgress(source stack.Stack) {
	s.Helper()
	near, far := s.connect(source)
	push(near, moreThanFitsInPath)
	push(far, moreThanFitsInPath)
	pull(s, far, moreThanFitsInPath)
	pull(s, near, moreThanFitsInPath)
	near.Close()
}

func TestFrozenDestinationHoldsOnlyItsSourcesCap(t *testing.T) {
	const limit, streams = 3, 10
	inSite(t, router.Options{Buffers: 16, PeerBufferCredits: limit}, func(s *site) {
		frozen := s.flood(s.source(clientIP), streams)
		s.want("buffers_free", 16-limit)
		s.want("buffers_free_min", 16-limit)
		s.want("buffer_waiters", streams-limit)
		s.wantFindings()

		// Counted from outside: what went in, less what the pipes hold and what came out.
		const handshakes, firstBytes = int64(streams * (15 + len(serverAddr))), streams - limit
		inside := s.net.Sent(clientIP, routerIP) - handshakes - streams*pipeSize - s.net.Sent(routerIP, serverIP)
		if most := int64(limit*piece + firstBytes); inside <= 0 || inside > most {
			s.Errorf("the router holds %d bytes, want 1 to %d", inside, most)
		}

		time.Sleep(2 * time.Second)
		peer := s.router.Dump().Peers[0]
		if want := (router.Credits{Total: limit}); peer.Credits != want || len(peer.Streams) != streams {
			s.Errorf("got %+v on %d streams, want %+v on %d", peer.Credits, len(peer.Streams), want, streams)
		}
		finding := s.wantFindings(stack.RouterBuffersExhausted)[0]
		wantText(s, finding.Peer, clientIP)
		wantText(s, finding.Detail, peer.Peer, "all 3", "7 of its streams", serverAddr)
		if finding.AgeSeconds != 2 {
			s.Errorf("age = %v, want 2", finding.AgeSeconds)
		}

		s.wantProgress(s.source(otherIP))
		s.wantProgress(s.source(clientIP)) // another process on the same host

		s.thaw(frozen)
		s.wantFindings()
		s.want("buffers_free", 16)
		peers := s.router.Dump().Peers
		peer = peers[slices.IndexFunc(peers, func(p router.PeerDump) bool { return p.Peer == peer.Peer })]
		if want := (router.Credits{Total: limit, Free: limit, MinFree: 0}); peer.Credits != want || peer.Waits < streams-limit {
			s.Errorf("got %+v after %d waits, want %+v after %d or more", peer.Credits, peer.Waits, want, streams-limit)
		}
		s.counters.ResetAll()
		s.want("buffers_free_min", 16)
		if got := s.router.Dump().Peers[0].Credits.MinFree; got != limit {
			s.Errorf("mark after a reset = %d, want %d", got, limit)
		}
	})
}

func TestRepliesToAFrozenSourceAreChargedToIt(t *testing.T) {
	inSite(t, router.Options{PeerBufferCredits: 2}, func(s *site) {
		source := s.source(clientIP)
		for range 5 {
			_, far := s.connect(source)
			push(far, moreThanFitsInPath)
		}
		time.Sleep(time.Second)
		s.want("buffers_free", 1024-2)
		wantText(s, s.wantFindings(stack.RouterBuffersExhausted)[0].Advice, clientIP)
		s.wantProgress(s.source(otherIP))
		source.Close()
	})
}

func TestOneFrozenStreamLeavesItsSourceGoing(t *testing.T) {
	inSite(t, router.Options{}, func(s *site) {
		source := s.source(clientIP)
		s.flood(source, 1)
		time.Sleep(time.Second)
		finding := s.wantFindings(stack.PeerNotReading)[0]
		wantText(s, finding.Peer, serverAddr)
		wantText(s, finding.Detail, clientIP, "1 of its 32")
		s.wantProgress(source)
	})
}

func TestOneHostCannotEmptyThePool(t *testing.T) {
	inSite(t, router.Options{Buffers: 8, PeerBufferCredits: 3}, func(s *site) {
		var frozen []stack.Socket
		for range 10 {
			frozen = append(frozen, s.flood(s.source(clientIP), 1)...)
		}
		s.want("buffers_free", 4)
		s.wantProgress(s.source(otherIP))

		frozen = append(frozen, s.flood(s.source(otherIP), 2)...)
		frozen = append(frozen, s.flood(s.source("10.0.0.3"), 3)...)
		s.want("buffers_free", 0)
		time.Sleep(time.Second) // the sources that got no buffer go on without
		wantText(s, s.router.Diagnose()[0], "router_buffers_exhausted", "1 streams wait", "0 of 8 buffers", "source "+otherIP)
		s.thaw(frozen)
	})
}

func TestOneHostCannotTakeEveryStream(t *testing.T) {
	inSite(t, router.Options{MaxStreams: 4}, func(s *site) {
		first, _ := s.connect(s.source(clientIP))
		s.connect(s.source(clientIP))
		_, err := s.source(clientIP).Dial(s.Context(), serverAddr)
		wantText(s, err, clientIP+" has 2 streams", "half of the router's 4")
		s.want("refused_full", 1)
		s.wantProgress(s.source(otherIP))
		first.Close()
		s.want("streams", 1)
		s.wantProgress(s.source(clientIP))
	})
}

func TestStallWithoutABufferIsFound(t *testing.T) {
	inSite(t, router.Options{PeerBufferCredits: 1}, func(s *site) {
		near, far := s.connect(s.source(clientIP))
		push(near, moreThanFitsInPath)
		synctest.Wait()
		push(far, moreThanFitsInPath) // finds the only credit taken
		synctest.Wait()
		pull(s, far, moreThanFitsInPath)
		time.Sleep(2 * time.Second)
		s.want("buffers_free", 1024)
		wantText(s, s.wantFindings(stack.PeerNotReading)[0].Peer, clientIP)
		pull(s, near, moreThanFitsInPath)
	})
}

func TestStallIsLoggedOnceAndSoIsItsEnd(t *testing.T) {
	var log bytes.Buffer
	inSite(t, router.Options{Logger: slog.New(slog.NewTextHandler(&log, nil))}, func(s *site) {
		frozen := s.flood(s.source(clientIP), 1)
		time.Sleep(time.Minute)
		s.thaw(frozen)
	})
	lines := slices.Collect(strings.Lines(log.String()))
	if len(lines) != 2 {
		t.Fatalf("logged %d lines, want 2:\n%s", len(lines), &log)
	}
	wantText(t, lines[0], "traffic stalled", "peer_not_reading", serverAddr)
	wantText(t, lines[1], "stall cleared", serverAddr)
}

func TestIdleStreamsHoldNoBuffer(t *testing.T) {
	inSite(t, router.Options{Buffers: 1}, func(s *site) {
		source := s.source(clientIP)
		began := time.Now()
		for _, size := range slices.Repeat([]int{2, 100, piece, 3 * piece}, 10) {
			near, far := s.connect(source)
			push(near, size)
			pull(s, far, size)
			s.want("buffers_free", 1)
		}
		if took := time.Since(began); took != 0 {
			s.Errorf("streams waited %v for each other, want 0", took)
		}
	})
}

// The destination reads no more until its echo is taken, so the only credit is
// stuck in one direction until the other moves.
func TestEchoPassesOnOneCredit(t *testing.T) {
	inSite(t, router.Options{PeerBufferCredits: 1}, func(s *site) {
		source := s.source(clientIP)
		var streams sync.WaitGroup
		for range 4 {
			near, far := s.connect(source)
			go func() { _, _ = io.Copy(far, far) }()
			push(near, moreThanFitsInPath)
			streams.Go(func() {
				time.Sleep(time.Second)
				pull(s, near, moreThanFitsInPath)
			})
		}
		streams.Wait()
		s.want("buffers_free_min", 1024-1)
	})
}

func TestSlowButMovingTrafficIsNoFinding(t *testing.T) {
	inSite(t, router.Options{PeerBufferCredits: 2}, func(s *site) {
		s.net.Delay(routerIP, serverIP, 100*time.Millisecond)
		frozen := s.flood(s.source(clientIP), 4)
		var traffic sync.WaitGroup
		traffic.Go(func() { s.thaw(frozen) })
		for range 100 {
			time.Sleep(33 * time.Millisecond)
			s.wantFindings()
		}
		traffic.Wait()
	})
}

func TestSourcesThatLeftAreForgotten(t *testing.T) {
	inSite(t, router.Options{}, func(s *site) {
		for range 200 {
			near, _ := s.connect(s.source(clientIP))
			near.Close()
		}
		synctest.Wait()
		if peers, sections := len(s.router.Dump().Peers), len(s.counters.Snapshot()); peers != 64 || sections != 1+64 {
			s.Errorf("got %d peers and %d sections, want 64 and 65", peers, sections)
		}
	})
}
