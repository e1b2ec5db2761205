package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"github.com/asyncmsgr/msgr/config"
	"github.com/asyncmsgr/msgr/internal/bench/child"
	"github.com/asyncmsgr/msgr/internal/bench/load"
	"github.com/asyncmsgr/msgr/internal/hangup"
)

const (
	maxMessageOption = "ms_max_message_size"
	sendQueueOption  = "ms_send_queue_bytes"
	typeOption       = "ms_type"
	providerOption   = "ms_async_rdma_provider"
)

func bytesOption(cfg *config.Config, name string) int {
	n, err := strconv.Atoi(cfg.Values()[name])
	if err != nil {
		panic(fmt.Sprintf("option %s is not a size: %v", name, err))
	}
	return n
}

// A target is a server, and the options with which to reach it.
type target struct {
	sources config.Sources
	config  *config.Config
	addr    string // "" until our own server has started
}

func newTarget(sources config.Sources, addr string) (*target, error) {
	cfg, err := config.Load(sources)
	return &target{sources: sources, config: cfg, addr: addr}, err
}

func (t *target) usesRDMA() bool { return t.config.Values()[typeOption] == "async+rdma" }

// transport names the stack that is asked for. A Result names the one that was used.
func (t *target) transport() string {
	if t.usesRDMA() {
		return "rdma/" + t.config.Values()[providerOption]
	}
	return strings.TrimPrefix(t.config.Values()[typeOption], "async+")
}

// check finds, before anything is started, what the options rule out.
func (t *target) check(workloads []load.Workload) error {
	limit := bytesOption(t.config, maxMessageOption)
	for _, w := range workloads {
		if largest := max(w.Size, w.ReplySize); largest > limit {
			return fmt.Errorf("a payload of %s is over the message limit of %s; add --set %s=%[1]s at both ends",
				load.FormatSize(largest), load.FormatSize(limit), maxMessageOption)
		}
	}
	if _, err := t.config.MessengerOptions(); err != nil {
		return err
	}
	return t.checkStack()
}

func (t *target) checkStack() error {
	stack, err := t.config.NewStack(nil, nil)
	if err != nil {
		return err
	}
	return stack.Close()
}

// ownServer says how to run the server that a command starts for itself.
type ownServer struct {
	listen       string
	handlerDelay time.Duration
	profile      profile
	suffix       string // sets its files apart from the client's
}

// startServer runs this program again, as a server with the same options.
func (t *target) startServer(ctx context.Context, o ownServer) (*child.Process, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	o.listen = cmp.Or(o.listen, "127.0.0.1:0") // a device serves loopback too, and no other host can join in
	cmd := exec.Command(self, t.serverArgs(o)...)
	cmd.Stderr = os.Stderr
	server, err := child.Start(ctx, cmd)
	if err != nil {
		return nil, err
	}
	var g greeting
	if err := json.Unmarshal([]byte(server.Greeting), &g); err != nil {
		_ = server.Stop() // the greeting is the better clue
		return nil, fmt.Errorf("the server said %q in place of its address", server.Greeting)
	}
	t.addr = g.Listening
	return server, nil
}

func (t *target) serverArgs(o ownServer) []string {
	args := []string{"server", "--child", "--json", "--listen=" + o.listen, "--handler-delay=" + o.handlerDelay.String()}
	add := func(flag, value string) {
		if value != "" {
			args = append(args, flag+value)
		}
	}
	values := t.config.Values()
	add("--config=", t.sources.File)
	add("--name=", t.sources.Name)
	for _, setting := range t.sources.Set {
		add("--set=", setting)
	}
	add("--set="+typeOption+"=", values[typeOption])
	add("--set="+providerOption+"=", values[providerOption])
	// Two processes cannot share these.
	args = append(args, "--set=metrics_listen=")
	if path := values["admin_socket"]; path != "" {
		add("--admin-socket=", path+o.suffix)
	}
	if o.profile != "" {
		add("--cpuprofile=", string(o.profile)+o.suffix)
	}
	return args
}

// measure makes one run, with a messenger of its own.
func (t *target) measure(ctx context.Context, w load.Workload, progress func(float64)) (load.Result, error) {
	client, err := load.NewClient(w, bytesOption(t.config, sendQueueOption))
	if err != nil {
		return load.Result{}, err
	}
	client.Progress = progress
	service, err := t.config.Start(config.Program{Handler: client.Handle, OnEvent: client.OnEvent, Policy: client.Policy})
	if err != nil {
		return load.Result{}, err
	}
	defer service.Close()
	if t.config.Values()["keyring"] != "" { // otherwise a hangup ends the run, as with any command
		defer hangup.Reload(slog.Default(), service.ReloadKeyring)()
	}
	return client.Run(ctx, service.Messenger, t.addr)
}
