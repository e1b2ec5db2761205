// Raftkv is a replicated key-value store: hashicorp/raft, with the messenger
// as its transport. A write that was acknowledged is on the disks of a majority.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"maps"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/pflag"

	"github.com/asyncmsgr/msgr/config"
)

const usage = "usage: raftkv --nodes NAME=HOST:PORT,... (serve --id NAME --dir DIR | put KEY VALUE | get KEY)"

type flags struct {
	nodes   map[string]string
	id, dir string
	keep    uint64
	sources config.Sources
}

func main() {
	var f flags
	pflag.StringToStringVar(&f.nodes, "nodes", nil, "every node, as NAME=HOST:PORT with commas between")
	pflag.StringVar(&f.id, "id", "", "this node's name")
	pflag.StringVar(&f.dir, "dir", "", "the folder for this node's log and snapshots")
	pflag.Uint64Var(&f.keep, "keep", 8192, "log entries between snapshots, and kept behind one")
	f.sources.AddFlags(pflag.CommandLine) // --stack, --admin-socket, --config, --set
	pflag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := run(ctx, &f, pflag.Args()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, f *flags, args []string) error {
	if len(f.nodes) == 0 || len(args) == 0 {
		return errors.New(usage)
	}
	cfg, err := config.Load(f.sources)
	if err != nil {
		return err
	}
	if len(args) == 1 && args[0] == "serve" {
		return serve(ctx, cfg, f)
	}

	service, err := cfg.Start(config.Program{})
	if err != nil {
		return err
	}
	defer service.Close()
	c := &client{messenger: service.Messenger, addrs: slices.Sorted(maps.Values(f.nodes))}
	ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
	defer cancel()
	switch {
	case len(args) == 3 && args[0] == "put":
		return c.put(ctx, args[1], args[2])
	case len(args) == 2 && args[0] == "get":
		value, err := c.get(ctx, args[1])
		if err == nil {
			fmt.Println(value)
		}
		return err
	}
	return errors.New(usage)
}
