package main

import "testing"

func TestRPCGivesARatioOnBothStacks(t *testing.T) {
	s := rpcSuite()
	if err := s.narrow(&options{workloads: []string{"64x64"}}); err != nil {
		t.Fatal(err)
	}
	wantRatios(t, runBench(t, "rpc", "--workload=64x64", "--rounds=1", "--duration=300ms"), s)
}
