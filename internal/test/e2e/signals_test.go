//go:build linux

package e2e

import (
	"os"
	"syscall"
	"testing"
)

// These windows hold more than all the buffers between the two ends.
const (
	heavyRequests = "--size 1M --depth 64"
	heavyReplies  = "--reply-size 1M --depth 64"
)

func TestFrozenServerIsNamedAndLosesNothing(t *testing.T) {
	onEachStack(t, func(t *testing.T, via transport) {
		server := serve(t, via.flags)
		client := here.endless(server, "--lossless", heavyRequests, via.flags)
		server.signal(syscall.SIGSTOP)
		client.explains("peer_not_reading", server.addr)
		wantText(t, here.start(t, "msgrctl", "why --timeout 200ms", server.socket).exits(1).stderr.String(), "is the process stopped?")

		server.signal(syscall.SIGCONT)
		client.receives(100)
		client.recovers()
		client.stop(via)
	})
}

func TestFrozenClientIsNamedAndHoldsUpNoOther(t *testing.T) {
	onEachStack(t, func(t *testing.T, via transport) {
		server := serve(t, via.flags)
		client := here.endless(server, "--lossless --name client.42", heavyReplies, via.flags)
		client.signal(syscall.SIGSTOP)
		server.explains("peer_not_reading", "client.42")
		bench(t, "client --json --verify --count 100 --connect", server.addr, heavyReplies, via.flags).succeeds(via)

		client.signal(syscall.SIGCONT)
		client.receives(100)
		server.recovers()
		client.stop(via)
	})
}

func TestClientGivesUpOnAFrozenServer(t *testing.T) {
	t.Parallel()
	server := serve(t)
	client := here.endless(server, "--timeout 5s", heavyRequests)
	server.signal(syscall.SIGSTOP)
	wantText(t, client.exits(1).result().Failure, "--timeout", "peer_not_reading")
}

func TestSlowHandlerIsExplainedAtBothEnds(t *testing.T) {
	onEachStack(t, func(t *testing.T, via transport) {
		server := serve(t, "--handler-delay 1h", via.flags)
		client := here.daemon(t, "msgr-bench", "client --json --count 1000 --connect", server.addr, heavyRequests, via.flags)
		server.explains("handler_slow", "127.0.0.1")
		client.explains("peer_not_reading", server.addr)

		server.signal(syscall.SIGTERM)
		server.exits(0)
		client.exits(1)
	})
}

func TestKilledServerIsNoticedAndItsSuccessorGetsNoReplay(t *testing.T) {
	onEachStack(t, func(t *testing.T, via transport) {
		server := serve(t, via.flags)
		lossy := here.endless(server, heavyRequests, via.flags)
		lossless := here.endless(server, "--lossless --set ms_max_backoff=0.1", heavyRequests, via.flags)
		server.signal(syscall.SIGKILL)
		if r := lossy.exits(1).result(); r.Errors != 1 || r.Duplicated+r.Corrupt != 0 {
			t.Errorf("got %+v, want one error", r)
		}
		lossless.explains("reconnecting", server.addr)

		successor := here.serve(t, server.addr, via.flags)
		wantText(t, lossless.exits(1).result().Failure, "restart")
		if got := successor.counter("msgr_recv_messages"); got != 0 {
			t.Errorf("the new server received %d messages of the old session", got)
		}
	})
}

func TestKilledClientsLeaveNothingAtTheServer(t *testing.T) {
	onEachStack(t, func(t *testing.T, via transport) {
		server := serve(t, "--set ms_session_timeout=1", via.flags)
		for _, flags := range []string{heavyRequests, heavyReplies + " --lossless"} {
			here.endless(server, flags, via.flags).signal(syscall.SIGKILL)
		}
		gauges := []string{"msgr_active_connections"}
		if via == shm {
			gauges = append(gauges, "inqueue_rx_chunks", "rx_bufs_in_use", "inflight_tx_chunks", "active_queue_pair")
		}
		for _, gauge := range gauges {
			server.until(gauge+" was 0", func() bool { return server.counter(gauge) == 0 })
		}
		server.recovers()
		bench(t, "client --json --verify --count 100 --connect", server.addr, heavyRequests, via.flags).succeeds(via)
	})
}

func TestServerOfARunEndsWhenTheRunIsKilled(t *testing.T) {
	t.Parallel()
	run := here.daemon(t, "msgr-bench", "run --duration 1h --rate 1000")
	run.receives(1)
	socket := run.socket + ".server"
	_, err := os.Lstat(socket)
	check(t, err)
	run.signal(syscall.SIGKILL)
	<-run.ended
	if _, err := os.Lstat(socket); err == nil {
		t.Error("the server did not end cleanly: its admin socket is still there")
	}
}
