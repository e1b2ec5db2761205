//go:build linux

package soak

import (
	"encoding/json"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
)

// An entry is one line of the journal, which is the standard output of every process.
// They share one pipe, so a call's runs are read before its outcome, and a kill loses no line.
type entry struct {
	Call    uint64
	Ran     string   `json:",omitempty"` // this server has begun the call
	Wrong   string   `json:",omitempty"` // what a process saw that must never happen
	Outcome *outcome `json:",omitempty"`
}

// An outcome is how a call ended for the load.
type outcome struct {
	Kind         kind
	Began, Ended time.Duration
	Code         codes.Code
	Message      string
	Route        []string      // from the trailer
	Overdue      time.Duration // from the end of its context until it returned

	Cancelled, Expired bool // by the time that it returned
	Hurried            bool // its deadline was meant to pass
	Held, Refused      bool // as in its script
}

// write relies on a pipe not splitting a write of up to 4 KiB.
func (e entry) write() {
	if err := json.NewEncoder(os.Stdout).Encode(e); err != nil {
		panic(err)
	}
}

func reportWrong(call uint64, where string, err error) {
	if err != nil {
		entry{Call: call, Wrong: fmt.Sprintf("%s: %.500s", where, err)}.write()
	}
}

// now reads a clock that all processes share, and that is never set.
func now() time.Duration {
	var t unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_MONOTONIC, &t); err != nil {
		panic(err)
	}
	return time.Duration(t.Nano())
}
