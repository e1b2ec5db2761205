package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/asyncmsgr/msgr/internal/bench/child"
	"github.com/asyncmsgr/msgr/internal/bench/load"
	"github.com/asyncmsgr/msgr/stack/rdma"
)

// An endpoint is where one end of a trial meets the fabric.
type endpoint struct {
	device string
	port   int
	gid    int // -1 on InfiniBand
	addr   string
}

func newCardCommand(o *options) *cobra.Command {
	var clientDevice, serverDevice string
	cmd := &cobra.Command{
		Use:   "card",
		Short: "Measure msgr on this host's RDMA device, beside perftest",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			host, err := rdma.InspectHost(rdma.Options{Provider: rdma.ProviderIBVerbs})
			if err != nil {
				return err
			}
			if !host.Usable {
				return fmt.Errorf("no RDMA device is usable: %s `bench lab` runs on Soft-RoCE", strings.Join(host.Problems, " "))
			}
			client, err := findEndpoint(host, clientDevice)
			if err != nil {
				return err
			}
			server, err := findEndpoint(host, serverDevice)
			if err != nil {
				return err
			}
			return o.run(cmd, cardSuite(client, server))
		},
	}
	cmd.Flags().StringVar(&clientDevice, "client-device", "", "`NAME` of the client's device (default: the first that is active)")
	cmd.Flags().StringVar(&serverDevice, "server-device", "", "`NAME` of the server's; name another for traffic to cross a link")
	return cmd
}

func findEndpoint(host rdma.Host, device string) (endpoint, error) {
	for _, port := range host.Ports {
		if port.State != "ACTIVE" || device != "" && port.Device != device {
			continue
		}
		if port.Fabric == "InfiniBand" {
			return endpoint{port.Device, port.Port, -1, "127.0.0.1"}, nil
		}
		for _, gid := range port.GIDs {
			for _, addr := range gid.ChosenFor {
				if addr.Is4() {
					return endpoint{port.Device, port.Port, gid.Index, addr.String()}, nil
				}
			}
		}
	}
	return endpoint{}, fmt.Errorf("device %q has no active port with an IPv4 address; see `msgrctl doctor`", device)
}

func cardSuite(client, server endpoint) suite {
	ours := verbsContender(client, server)
	var s suite
	s.addGoals(goalRow{"verbs-perftest", ours, perftestContender(client, server), [4]float64{3, 0, 0, 0.7}})
	for _, w := range standardWorkloads {
		s.addTrial(trial{ours, w})
	}
	s.notes = append(s.notes, fmt.Sprintf("From %s to %s.", client.device, server.device))
	if client.device == server.device {
		s.notes = append(s.notes, "With one device at both ends, traffic crosses no link.")
	}
	// A card has a bus device under it.
	if _, err := os.Stat("/sys/class/infiniband/" + client.device + "/device"); err != nil || strings.HasPrefix(client.device, "rxe") {
		s.notes = append(s.notes, "This device is software, such as Soft-RoCE. Its figures say nothing about a card.")
	}
	return s
}

func (e endpoint) msgrFlags() []string {
	return []string{
		"--stack=rdma", "--set=ms_async_rdma_provider=ibverbs",
		"--set=ms_async_rdma_device_name=" + e.device, fmt.Sprint("--set=ms_async_rdma_port_num=", e.port),
		"--set=public_addr=" + net.JoinHostPort(e.addr, "0"), "--set=ms_bind_before_connect=true",
	}
}

func verbsContender(client, server endpoint) *contender {
	return &contender{name: "ibverbs", title: "msgr rdma on ibverbs", ours: true, run: func(ctx context.Context, r *rig, w workload) (result load.Result, err error) {
		words := r.msgrWords("server", append(server.msgrFlags(), "--child", "--listen="+net.JoinHostPort(server.addr, "0"))...)
		cmd := exec.Command(words[0], words[1:]...)
		cmd.Stderr = os.Stderr
		process, err := child.Start(ctx, cmd)
		if err != nil {
			return result, err
		}
		defer func() { err = errors.Join(err, process.Stop()) }()
		var greeting struct{ Listening string }
		if err := json.Unmarshal([]byte(process.Greeting), &greeting); err != nil {
			return result, err
		}
		return r.runMsgr(ctx, w, "client", append(client.msgrFlags(), "--connect="+greeting.Listening)...)
	}}
}

func (e endpoint) perftestFlags(test []string) []string {
	flags := append([]string{"-F", "-d", e.device, "-i", strconv.Itoa(e.port)}, test...)
	if e.gid >= 0 {
		flags = append(flags, "-x", strconv.Itoa(e.gid))
	}
	return flags
}

// perftestContender is SEND for a round trip, and READ for bulk, as msgr uses them.
func perftestContender(client, server endpoint) *contender {
	pair := func(program string, w workload, test ...string) toolPair {
		test = append(test, "-s", strconv.Itoa(w.size))
		return toolPair{program: program, server: server.perftestFlags(test), client: append(client.perftestFlags(test), server.addr)}
	}
	return &contender{name: "perftest", title: "perftest *", needs: "ib_send_lat", run: func(ctx context.Context, r *rig, w workload) (result load.Result, err error) {
		if w.depth > 1 {
			const meanColumn, columns = 3, 5 // in MiB/s
			const leastSeconds = 4           // it leaves out a margin at each end
			seconds := max(leastSeconds, int(r.duration.Seconds()))
			row, _, err := pair("ib_read_bw", w, "-t", strconv.Itoa(w.depth), "-D", strconv.Itoa(seconds)).run(ctx, columns)
			if err != nil {
				return result, err
			}
			result.BytesPerSec = row[meanColumn] * (1 << 20)
			result.OpsPerSec = result.BytesPerSec / float64(w.size)
			return result, nil
		}
		const medianColumn, meanColumn, p99Column, columns = 4, 5, 7, 9 // in microseconds, one way
		err = r.fillTurn("perftest", func(count int) (float64, error) {
			row, _, err := pair("ib_send_lat", w, "-n", strconv.Itoa(count)).run(ctx, columns)
			if err != nil {
				return 0, err
			}
			result.P50, result.P99, result.OpsPerSec = 2*row[medianColumn], 2*row[p99Column], 1e6/(2*max(row[meanColumn], 0.01))
			result.BytesPerSec = result.OpsPerSec * float64(w.size)
			return result.OpsPerSec, nil
		})
		return result, err
	}}
}
