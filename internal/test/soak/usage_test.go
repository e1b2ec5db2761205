//go:build linux

package soak

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"

	"github.com/asyncmsgr/msgr/admin"
)

// A usage is what a process holds.
type usage struct {
	HeapKiB, ResidentKiB, Goroutines, Descriptors int
}

var usageCommand = admin.Command{Prefix: "usage", Help: "collect garbage, and show what is left", Run: measureUsage}

func measureUsage(context.Context, admin.Args) (any, error) {
	runtime.GC() // a sync.Pool is emptied by the second collection
	debug.FreeOSMemory()
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	descriptors, err := os.ReadDir("/proc/self/fd")
	if err != nil {
		return nil, err
	}
	statm, err := os.ReadFile("/proc/self/statm")
	if err != nil {
		return nil, err
	}
	var pages, resident int
	_, err = fmt.Sscan(string(statm), &pages, &resident)
	return usage{int(memory.HeapAlloc >> 10), resident * os.Getpagesize() >> 10, runtime.NumGoroutine(), len(descriptors)}, err
}

// grownFrom compares two usages of an idle process. Memory gets some room, since
// pools, tables and the history of incidents grow to the worst that they have seen.
func (u usage) grownFrom(first usage) error {
	over := func(what string, first, last, room int) error {
		if last > first+room {
			return fmt.Errorf("%s grew from %d to %d, by more than %d", what, first, last, room)
		}
		return nil
	}
	return errors.Join(
		over("the heap's KiB", first.HeapKiB, u.HeapKiB, 2<<10),
		over("the resident KiB", first.ResidentKiB, u.ResidentKiB, 32<<10),
		over("goroutines", first.Goroutines, u.Goroutines, 2),
		over("descriptors", first.Descriptors, u.Descriptors, 2))
}

func (u usage) String() string {
	return fmt.Sprintf("heap %5d KiB, resident %6d KiB, %3d goroutines, %3d descriptors", u.HeapKiB, u.ResidentKiB, u.Goroutines, u.Descriptors)
}
