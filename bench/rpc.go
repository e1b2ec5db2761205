package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/asyncmsgr/msgr/bench/internal/peer"
)

func newRPCCommand(o *options) *cobra.Command {
	return &cobra.Command{
		Use:   "rpc",
		Short: "Measure one generated gRPC service on package rpc and on gRPC-Go",
		Long: "Measure unary calls of one generated gRPC service, with protobuf, on package rpc and on gRPC-Go.\n\n" +
			"The goals are rpc-posix and rpc-shm. gRPC-Go runs on TCP in both.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if len(o.set) > 0 || o.msgrBench != "" {
				return errors.New("rpc does not run msgr-bench; leave out --set and --msgr-bench")
			}
			return o.run(cmd, rpcSuite())
		},
	}
}

func rpcSuite() (s suite) {
	theirs := peerContender(peer.ServiceGRPC, "gRPC-Go")
	posix, shm := peerContender(peer.ServicePosix, "rpc on TCP"), peerContender(peer.ServiceShm, "rpc on shm")
	posix.ours, shm.ours = true, true
	for _, w := range standardWorkloads {
		for _, c := range []*contender{posix, theirs, shm} {
			s.addTrial(trial{c, w})
		}
	}
	s.addGoals(
		goalRow{"rpc-posix", posix, theirs, [4]float64{0.3, 5, 3, 1.3}},
		goalRow{"rpc-shm", shm, theirs, [4]float64{0.08, 5, 3, 1.3}},
	)
	return s
}
