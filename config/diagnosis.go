package config

import (
	"context"
	"runtime"
	"runtime/pprof"
	"slices"
	"strings"

	"github.com/asyncmsgr/msgr/admin"
	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/rdma"
)

type messengerDump struct {
	messenger.Dump
	RDMA *rdma.Dump `json:"rdma"` // nil on any other stack
}

func dumpCommand(state func() messenger.Dump, direct stack.Stack) admin.Command {
	return admin.Command{
		Prefix: "messenger dump", Help: "show each connection's state and queues, and the stack's; or those with PEER in their address or name",
		Args: []admin.Arg{{Name: "peer", Optional: true}},
		Run: func(_ context.Context, args admin.Args) (any, error) {
			dump, peer := messengerDump{Dump: state()}, args.String("peer")
			dump.Conns = slices.DeleteFunc(dump.Conns, func(c messenger.ConnDump) bool {
				return !strings.Contains(c.Addr, peer) && !strings.Contains(c.Peer.Addr, peer) && !strings.Contains(c.Name, peer)
			})
			if st, ok := direct.(*rdma.Stack); ok {
				dump.RDMA = new(st.Dump())
			}
			return dump, nil
		},
	}
}

type opsDump struct {
	Ops   []messenger.Op `json:"ops"`
	Count int            `json:"num_ops"`
}

type historyDump struct {
	Incidents []messenger.Incident `json:"history"`
}

type goroutinesDump struct {
	Count  int      `json:"count"`
	Stacks []string `json:"stacks"` // by line; goroutines with the same stack are counted together
}

func historyCommands(s *Service) []admin.Command {
	return []admin.Command{
		{Prefix: "messenger history", Help: "show recent stalls, faults, refusals, lost sessions and changes of options",
			Run: admin.Snapshot(func() historyDump { return historyDump{s.history()} })},
		{Prefix: "dump_ops_in_flight", Help: "show the oldest open calls, and requests without a reply", Run: admin.Snapshot(func() (d opsDump) {
			d.Ops, d.Count = s.opsInFlight()
			return d
		})},
		{Prefix: "dump_historic_ops", Help: "show the slowest calls and requests of the last ten minutes", Run: admin.Snapshot(func() opsDump {
			ops := s.historicOps()
			return opsDump{ops, len(ops)}
		})},
		{Prefix: "goroutines", Help: "show where each goroutine is", Run: func(context.Context, admin.Args) (any, error) {
			var text strings.Builder
			err := pprof.Lookup("goroutine").WriteTo(&text, 1)
			return goroutinesDump{runtime.NumGoroutine(), strings.Split(strings.ReplaceAll(text.String(), "\t", " "), "\n")}, err
		}},
	}
}

// unlessOwn leaves out the commands whose names the program uses for its own.
func unlessOwn(ours, own []admin.Command) []admin.Command {
	return slices.DeleteFunc(ours, func(c admin.Command) bool {
		return slices.ContainsFunc(own, func(theirs admin.Command) bool { return theirs.Prefix == c.Prefix })
	})
}
