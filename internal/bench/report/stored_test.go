package report

import (
	"testing"

	"github.com/asyncmsgr/msgr/internal/bench/load"
)

// The files in testdata are what version 1 wrote. They must open for ever: add others, and never change these.

func TestVersion1OfOneRunOpens(t *testing.T) {
	r, err := Load("testdata/v1-single.json")
	if err != nil {
		t.Fatal(err)
	}
	want := load.Result{
		Stack: "rdma", Provider: "shm", Reason: "shared memory between processes on this host", Security: "crc",
		Shape: load.Shape{
			Mode: load.Call, Size: 4096, ReplySize: 8, Depth: 2, Conns: 3, IdleConns: 1, Rate: 2000, Alloc: load.Heap, Lossless: true, Verify: true,
		},
		Seconds: 0.259462698, Ops: 500, OpsPerSec: 1927.059, BytesPerSec: 7893234.811,
		P50: 2875.391, P99: 12034.047, P999: 14630.911, CPUPerOp: 146.664,
	}
	if len(r.Results) != 1 || r.Results[0] != want || r.Platform != "linux/amd64" || r.CPUs != 2 {
		t.Errorf("got %+v, want %+v on linux/amd64 with 2 CPUs", r, want)
	}
}

func TestVersion1OfASeriesOpens(t *testing.T) {
	r, err := Load("testdata/v1-series.json")
	if err != nil {
		t.Fatal(err)
	}
	groups := Groups(r.Results)
	if len(groups) != 2 || groups[1].Workload() != "64 x 8" || len(groups[1].Rounds) != 3 || Rate.Sample(groups[1].Rounds).Median() != 35587.484 {
		t.Errorf("got %+v, want three rounds of two workloads", groups)
	}
}
