package perfcounters_test

import (
	"fmt"
	"log"

	"github.com/asyncmsgr/msgr/perfcounters"
)

func Example() {
	var store struct {
		_      perfcounters.Pad
		queued perfcounters.Gauge
		peak   perfcounters.HighWater
		_      perfcounters.Pad
	}
	var registry perfcounters.Registry
	section, err := registry.Add(perfcounters.Section{Name: "store", Counters: []perfcounters.Desc{
		{Name: "queued", Description: "Writes waiting", Nick: "q", Priority: perfcounters.Interesting, Value: &store.queued},
		{Name: "queued_max", Description: "Most writes waiting", Value: store.peak.Of(&store.queued)},
	}})
	if err != nil {
		log.Fatal(err)
	}
	defer section.Remove()

	store.peak.Observe(store.queued.Add(3))
	store.queued.Add(-2)
	for _, s := range registry.Snapshot()[0].Samples {
		fmt.Println(s.Name, s.Level)
	}
	// Output:
	// queued 1
	// queued_max 3
}
