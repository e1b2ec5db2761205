// Stream is an example of lossless delivery. It sends numbered messages while fault
// injection keeps breaking the socket, and checks that each arrives exactly once, in
// order.
package main

import (
	"context"
	"encoding/binary"
	"fmt"
	"log"
	"log/slog"
	"sync/atomic"

	"github.com/asyncmsgr/msgr/messenger"
)

const count = 100_000

func main() {
	r, err := run(context.Background())
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%d messages arrived, %d out of place, across %d reconnects\n", r.arrived, r.misplaced, r.reconnects)
}

type result struct {
	arrived, misplaced uint64
	reconnects         int
}

// lossless is the Policy of both ends: the dialer asks, and the listener grants.
// The small queue makes Send wait for acknowledgements, and keeps replays short.
func lossless(messenger.Peer) messenger.Policy {
	return messenger.Policy{Delivery: messenger.Lossless, SendBytes: 64 << 10}
}

func run(ctx context.Context) (result, error) {
	quiet := slog.New(slog.DiscardHandler) // the faults are deliberate

	var arrived, misplaced atomic.Uint64
	receiver, err := messenger.New(messenger.Options{
		Policy: lossless,
		Logger: quiet,
		Handler: func(_ context.Context, _ *messenger.Conn, m *messenger.Message) {
			if want := arrived.Add(1); len(m.Front) != 8 || binary.BigEndian.Uint64(m.Front) != want {
				misplaced.Add(1)
			}
		},
	})
	if err != nil {
		return result{}, err
	}
	defer receiver.Close()
	addr, err := receiver.Listen(ctx, "127.0.0.1:0")
	if err != nil {
		return result{}, err
	}

	sender, err := messenger.New(messenger.Options{Policy: lossless, Logger: quiet})
	if err != nil {
		return result{}, err
	}
	defer sender.Close()
	conn, err := sender.Dial(ctx, addr.String())
	if err != nil {
		return result{}, err
	}
	if err := sender.SetFaults(messenger.Faults{SocketFailures: 40}); err != nil {
		return result{}, err
	}

	m := &messenger.Message{Front: make([]byte, 8)} // free again after each Send
	for n := range uint64(count) {
		binary.BigEndian.PutUint64(m.Front, n+1)
		if err := conn.Send(ctx, m); err != nil {
			return result{}, err
		}
	}
	// Flush waits until all are received, and Shutdown until all are handled.
	if err := conn.Flush(ctx); err != nil {
		return result{}, err
	}
	if err := receiver.Shutdown(ctx); err != nil {
		return result{}, err
	}
	return result{arrived.Load(), misplaced.Load(), conn.Dump().Reconnects}, nil
}
