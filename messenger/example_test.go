package messenger_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log"
	"net"

	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/stack"
)

// A server answers one call, over TCP.
func Example() {
	ctx := context.Background()
	server, err := messenger.New(messenger.Options{
		Handler: func(ctx context.Context, c *messenger.Conn, m *messenger.Message) {
			if !m.IsCall() {
				return
			}
			if err := c.Reply(ctx, m.TID, &messenger.Message{Front: bytes.ToUpper(m.Front)}); err != nil {
				log.Print(err)
			}
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	addr, err := server.Listen(ctx, "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}

	client, err := messenger.New(messenger.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()
	conn, err := client.Dial(ctx, addr.String())
	if err != nil {
		log.Fatal(err)
	}
	reply, err := conn.Call(ctx, &messenger.Message{Front: []byte("hello")})
	if err != nil {
		log.Fatal(err)
	}
	defer reply.Release()
	fmt.Printf("%s\n", reply.Front)
	// Output: HELLO
}

// connect starts a server with these options, and dials it with the same Policy.
func connect(options messenger.Options) (server, client *messenger.Messenger, conn *messenger.Conn) {
	ctx := context.Background()
	server, err := messenger.New(options)
	if err != nil {
		log.Fatal(err)
	}
	addr, err := server.Listen(ctx, "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	if client, err = messenger.New(messenger.Options{Policy: options.Policy}); err != nil {
		log.Fatal(err)
	}
	if conn, err = client.Dial(ctx, addr.String()); err != nil {
		log.Fatal(err)
	}
	return server, client, conn
}

// Flush waits until the peer has the messages, and the peer's Shutdown until
// its Handler is done with them.
func ExampleMessenger_Shutdown() {
	ctx := context.Background()
	server, client, conn := connect(messenger.Options{
		Policy: func(messenger.Peer) messenger.Policy {
			return messenger.Policy{Delivery: messenger.Lossless}
		},
		Handler: func(_ context.Context, _ *messenger.Conn, m *messenger.Message) {
			fmt.Printf("%s\n", m.Front)
		},
	})
	defer client.Close()

	for _, word := range []string{"one", "two", "three"} {
		if err := conn.Send(ctx, &messenger.Message{Front: []byte(word)}); err != nil {
			log.Fatal(err)
		}
	}
	if err := conn.Flush(ctx); err != nil {
		log.Fatal(err)
	}
	fmt.Println("left over:", server.Shutdown(ctx))
	// Output:
	// one
	// two
	// three
	// left over: <nil>
}

// An error says whether a retry is safe, and what went wrong.
func ExampleConn_Call_errors() {
	ctx := context.Background()
	server, client, conn := connect(messenger.Options{
		Handler: func(_ context.Context, c *messenger.Conn, _ *messenger.Message) { c.Close() },
	})
	defer server.Close()
	defer client.Close()

	for range 2 {
		reply, err := conn.Call(ctx, &messenger.Message{Front: []byte("debit 10")})
		switch {
		case errors.Is(err, messenger.ErrNotSent):
			fmt.Println("safe to retry; the Conn has ended:", errors.Is(err, net.ErrClosed))
		case errors.Is(err, messenger.ErrOutcomeUnknown):
			fmt.Println("the peer may have acted on it")
		default:
			reply.Release()
		}
	}
	// Output:
	// the peer may have acted on it
	// safe to retry; the Conn has ended: true
}

// A payload made in the Conn's own memory is sent without a copy.
func ExampleConn_Alloc() {
	server, client, conn := connect(messenger.Options{
		Handler: func(ctx context.Context, c *messenger.Conn, m *messenger.Message) {
			count := 0
			for _, piece := range m.Data {
				count += bytes.Count(piece.Bytes(), []byte("x"))
			}
			if err := c.Reply(ctx, m.TID, &messenger.Message{Front: fmt.Append(nil, count)}); err != nil {
				log.Print(err)
			}
		},
	})
	defer server.Close()
	defer client.Close()

	payload := conn.Alloc(1 << 20)
	defer payload.Release()
	for i := range payload.Bytes() {
		payload.Bytes()[i] = 'x'
	}
	reply, err := conn.Call(context.Background(), &messenger.Message{Data: stack.Buffers{payload}})
	if err != nil {
		log.Fatal(err)
	}
	defer reply.Release()
	fmt.Printf("%s\n", reply.Front)
	// Output: 1048576
}

// A message that outlives its Handler is retained, and then released.
func ExampleMessage_Retain() {
	work := make(chan *messenger.Message, 1)
	server, client, conn := connect(messenger.Options{
		Handler: func(_ context.Context, _ *messenger.Conn, m *messenger.Message) { work <- m.Retain() },
	})
	defer server.Close()
	defer client.Close()
	if err := conn.Send(context.Background(), &messenger.Message{Type: 7, Front: []byte("later")}); err != nil {
		log.Fatal(err)
	}

	m := <-work
	defer m.Release()
	fmt.Printf("type %d: %s\n", m.Type, m.Front)
	// Output: type 7: later
}

// OnEvent is the place to make and drop what a service keeps for each Conn.
func ExampleEvent() {
	ended := make(chan struct{})
	server, client, conn := connect(messenger.Options{
		OnEvent: func(_ context.Context, _ *messenger.Conn, e messenger.Event) {
			fmt.Println(e)
			if e == messenger.Ended {
				close(ended)
			}
		},
	})
	defer server.Close()
	defer client.Close()
	conn.Close()
	<-ended
	// Output:
	// accepted
	// ended
}
