// Chunkstore is an example of a storage service built on package rpc. It replicates
// chunks of up to 4 MB along a chain of nodes, passing each as bulk data beside the
// protobuf message. A chunk is acknowledged once it is on the disks of a majority of
// the nodes.
package main

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/pflag"

	"github.com/asyncmsgr/msgr/config"
	"github.com/asyncmsgr/msgr/examples/chunkstore/chunkpb"
	"github.com/asyncmsgr/msgr/rpc"
	"github.com/asyncmsgr/msgr/rpc/rpcconfig"
	"github.com/asyncmsgr/msgr/stack"
)

const (
	usage   = "usage: chunkstore --nodes HOST:PORT,... (serve HOST:PORT DIR | put <FILE | get ID)"
	timeout = 15 * time.Second
)

func main() {
	var sources config.Sources
	nodes := pflag.StringSlice("nodes", nil, "every node's HOST:PORT, in the order of the ring")
	sources.AddFlags(pflag.CommandLine) // --stack, --admin-socket, --config, --set
	pflag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := run(ctx, sources, *nodes, pflag.Args()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, sources config.Sources, nodes, args []string) error {
	if len(nodes) == 0 || len(args) == 0 {
		return errors.New(usage)
	}
	serves := len(args) == 3 && args[0] == "serve" && slices.Contains(nodes, args[1])
	sources.Defaults = []string{"ms_rpc_target=" + strings.Join(nodes, ","), "ms_max_backoff=0.2"} // a node is soon back in the chain
	if serves {
		sources.Defaults = append(sources.Defaults, "public_addr="+args[1])
	}
	cfg, err := config.Load(sources)
	if err != nil {
		return err
	}
	if !serves {
		return ask(ctx, cfg, args)
	}
	self := slices.Index(nodes, args[1])
	return serve(ctx, cfg, disk(args[2]), slices.Concat(nodes[self+1:], nodes[:self]))
}

// serve runs a node until ctx ends, and then drains it.
func serve(ctx context.Context, cfg *config.Config, d disk, others []string) error {
	if err := d.prepare(); err != nil {
		return err
	}
	server, err := rpcconfig.StartServer(cfg, config.Program{}, rpc.ServerOptions{})
	if err != nil {
		return err
	}
	defer server.Close()
	n := &node{disk: d}
	for _, addr := range others {
		client, err := server.NewClient(addr, rpc.ClientOptions{})
		if err != nil {
			return err
		}
		defer client.Close()
		n.others = append(n.others, chunkpb.NewChunksClient(client))
	}
	chunkpb.RegisterChunksServer(server, n)
	if _, err := server.Listen(ctx); err != nil {
		return err
	}

	<-ctx.Done()
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	return server.Shutdown(ctx)
}

// ask runs put or get.
func ask(ctx context.Context, cfg *config.Config, args []string) error {
	client, err := rpcconfig.StartClient(cfg, config.Program{}, rpc.ClientOptions{})
	if err != nil {
		return err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	switch store := chunkpb.NewChunksClient(client); {
	case len(args) == 1 && args[0] == "put":
		return putInput(ctx, store)
	case len(args) == 2 && args[0] == "get":
		return printChunk(ctx, store, args[1])
	}
	return errors.New(usage)
}

func putInput(ctx context.Context, store chunkpb.ChunksClient) error {
	data, err := io.ReadAll(os.Stdin)
	if err != nil {
		return err
	}
	id, err := put(ctx, store, stack.Buffers{stack.Borrow(data)})
	if err == nil {
		fmt.Printf("%x\n", id)
	}
	return err
}

func printChunk(ctx context.Context, store chunkpb.ChunksClient, hexID string) error {
	id, err := hex.DecodeString(hexID)
	if err != nil {
		return fmt.Errorf("the id must be what put printed: %w", err)
	}
	data, err := get(ctx, store, id)
	if err != nil {
		return err
	}
	defer data.Release()
	_, err = os.Stdout.Write(data.AppendTo(nil))
	return err
}
