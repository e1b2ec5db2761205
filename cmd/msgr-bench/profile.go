package main

import (
	"errors"
	"fmt"
	"os"
	"runtime/pprof"

	"github.com/spf13/pflag"
)

// A profile is the path of a CPU profile, or "" for none.
type profile string

func (p *profile) add(set *pflag.FlagSet) {
	set.StringVar((*string)(p), "cpuprofile", "", "write a CPU profile to `FILE`, and that of a server started here to FILE.server")
}

func (p profile) during(work func() error) error {
	if p == "" {
		return work()
	}
	file, err := os.Create(string(p))
	if err != nil {
		return fmt.Errorf("--cpuprofile: %w", err)
	}
	if err = pprof.StartCPUProfile(file); err == nil {
		err = work()
		pprof.StopCPUProfile()
	}
	return errors.Join(err, file.Close())
}
