// Bulk sends 64 MiB in one message over the RDMA stack, with no copy by the
// sender: the receiver pulls the bytes from where they were made.
package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"log"

	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/perfcounters"
	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/rdma"
)

const size = 64 << 20

func main() {
	r, err := run(context.Background(), (*messenger.Conn).Alloc)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("on %s, the receiver pulled %d bytes and the sender copied %d\n", r.provider, r.pulled, r.copied)
}

// A report is what the sender's stack counted. Handshakes and headers are always copied.
type report struct {
	provider       string
	pulled, copied uint64
}

func run(ctx context.Context, alloc func(*messenger.Conn, int) stack.Buffer) (report, error) {
	receiverStack, err := rdma.New(rdma.Options{})
	if err != nil {
		return report{}, err
	}
	defer receiverStack.Close()
	receiver, err := messenger.New(messenger.Options{Stack: receiverStack, Handler: replyWithDigest})
	if err != nil {
		return report{}, err
	}
	defer receiver.Close()
	addr, err := receiver.Listen(ctx, "127.0.0.1:0")
	if err != nil {
		return report{}, err
	}

	var counters perfcounters.Registry
	senderStack, err := rdma.New(rdma.Options{Counters: &counters})
	if err != nil {
		return report{}, err
	}
	defer senderStack.Close()
	sender, err := messenger.New(messenger.Options{Stack: senderStack})
	if err != nil {
		return report{}, err
	}
	defer sender.Close()
	conn, err := sender.Dial(ctx, addr.String())
	if err != nil {
		return report{}, err
	}

	payload := alloc(conn, size)
	defer payload.Release()
	if err := transfer(ctx, conn, payload); err != nil {
		return report{}, err
	}

	const section = "AsyncMessenger::RDMAWorker-0"
	pulled, foundPulled := counters.Read(section, "total_rdma_reply")
	copied, foundCopied := counters.Read(section, "pullup_copy_count")
	if !foundPulled || !foundCopied {
		return report{}, errors.New("the RDMA stack's counters are missing")
	}
	return report{conn.Dump().Socket.Provider, pulled.Count, copied.Count}, nil
}

func transfer(ctx context.Context, conn *messenger.Conn, payload stack.Buffer) error {
	rand.Read(payload.Bytes()) // fill it in place, as a read from a file would
	reply, err := conn.Call(ctx, &messenger.Message{Data: stack.Buffers{payload}})
	if err != nil {
		return err
	}
	defer reply.Release()
	if want := sha256.Sum256(payload.Bytes()); !bytes.Equal(reply.Front, want[:]) {
		return fmt.Errorf("the receiver's digest is %x, and ours %x", reply.Front, want)
	}
	return nil
}

func replyWithDigest(ctx context.Context, c *messenger.Conn, m *messenger.Message) {
	digest := sha256.New()
	for _, piece := range m.Data {
		digest.Write(piece.Bytes())
	}
	if err := c.Reply(ctx, m.TID, &messenger.Message{Front: digest.Sum(nil)}); err != nil {
		log.Print(err)
	}
}
