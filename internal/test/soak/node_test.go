//go:build linux

package soak

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"testing"

	"github.com/asyncmsgr/msgr/admin"
	"github.com/asyncmsgr/msgr/config"
	"github.com/asyncmsgr/msgr/rpc"
	"github.com/asyncmsgr/msgr/rpc/rpcconfig"
)

var (
	nodeName   = flag.String("node", "", "be this process of the chain, and run no test")
	nodeConfig = flag.String("node-config", "", "that process's configuration file")
)

func TestMain(m *testing.M) {
	if flag.Parse(); *nodeName == "" {
		os.Exit(m.Run())
	}
	run := runServer
	if *nodeName == loadName {
		run = runLoad
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	if err := run(ctx); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func loadConfig(name string) (*config.Config, error) {
	return config.Load(config.Sources{File: *nodeConfig, Name: entity(name)})
}

func startClient(name string, commands ...admin.Command) (*rpcconfig.Client, error) {
	c, err := loadConfig(name)
	if err != nil {
		return nil, err
	}
	return rpcconfig.StartClient(c, config.Program{Commands: commands}, rpc.ClientOptions{})
}

// runServer serves until ctx ends, and then drains.
func runServer(ctx context.Context) error {
	s := &service{name: *nodeName}
	c, err := loadConfig(s.name)
	if err != nil {
		return err
	}
	server, err := rpcconfig.StartServer(c, config.Program{Commands: []admin.Command{usageCommand}}, rpc.ServerOptions{})
	if err != nil {
		return err
	}
	defer server.Close()
	switch tierOf(s.name) {
	case front:
		if s.next, err = server.NewClient(c.Values()["ms_rpc_target"], rpc.ClientOptions{}); err != nil {
			return err
		}
		defer s.next.Close()
	case middle:
		onward, err := startClient(onwardName(s.name))
		if err != nil {
			return err
		}
		defer onward.Close()
		s.next = onward.Client
	}
	server.RegisterService(s.describe(), nil)
	if _, err := server.Listen(ctx); err != nil {
		return err
	}
	<-ctx.Done()
	return server.Shutdown(context.WithoutCancel(ctx))
}
