// Requestreply is the smallest example of the messenger: a server with a Handler, and
// a client that makes one Call to it. Both run in this process, and connect over TCP.
package main

import (
	"bytes"
	"context"
	"fmt"
	"log"

	"github.com/asyncmsgr/msgr/messenger"
)

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	server, err := messenger.New(messenger.Options{Handler: shout})
	if err != nil {
		return err
	}
	defer server.Close()
	addr, err := server.Listen(ctx, "127.0.0.1:0")
	if err != nil {
		return err
	}

	client, err := messenger.New(messenger.Options{})
	if err != nil {
		return err
	}
	defer client.Close()
	conn, err := client.Dial(ctx, addr.String())
	if err != nil {
		return err
	}
	reply, err := conn.Call(ctx, &messenger.Message{Front: []byte("hello")})
	if err != nil {
		return err
	}
	defer reply.Release()
	fmt.Printf("%s\n", reply.Front)
	return nil
}

func shout(ctx context.Context, c *messenger.Conn, m *messenger.Message) {
	if !m.IsCall() {
		return
	}
	if err := c.Reply(ctx, m.TID, &messenger.Message{Front: bytes.ToUpper(m.Front)}); err != nil {
		log.Print(err)
	}
}
