// Unixstack is an example of a custom transport. It implements [stack.Stack] on Unix
// sockets, registers that as ms_type=unix, and then calls itself over whichever stack
// its options select.
package main

import (
	"context"
	"fmt"
	"log"
	"log/slog"

	"github.com/spf13/pflag"

	"github.com/asyncmsgr/msgr/config"
	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/perfcounters"
	"github.com/asyncmsgr/msgr/stack"
)

func main() {
	var sources config.Sources
	sources.AddFlags(pflag.CommandLine)
	pflag.Parse()
	if pflag.NArg() != 1 {
		log.Fatal("usage: unixstack --set ms_type=unix PATH, or unixstack HOST:PORT")
	}
	answer, err := run(context.Background(), sources, pflag.Arg(0))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(answer)
}

func run(ctx context.Context, sources config.Sources, listen string) (string, error) {
	sources.Stacks = map[string]config.StackFunc{
		"unix": func(*perfcounters.Registry, *slog.Logger) (stack.Stack, error) { return newStack(), nil },
	}
	cfg, err := config.Load(sources)
	if err != nil {
		return "", err
	}
	service, err := cfg.Start(config.Program{Handler: nameTheStack})
	if err != nil {
		return "", err
	}
	defer service.Close()
	addr, err := service.Messenger.Listen(ctx, listen)
	if err != nil {
		return "", err
	}

	conn, err := service.Messenger.Dial(ctx, addr.String())
	if err != nil {
		return "", err
	}
	reply, err := conn.Call(ctx, &messenger.Message{})
	if err != nil {
		return "", err
	}
	defer reply.Release()
	return string(reply.Front), nil
}

func nameTheStack(ctx context.Context, c *messenger.Conn, m *messenger.Message) {
	if err := c.Reply(ctx, m.TID, &messenger.Message{Front: []byte("heard on " + c.Dump().Socket.Stack)}); err != nil {
		log.Print(err)
	}
}
