package load

import (
	"time"

	"golang.org/x/sys/unix"
)

// ProcessCPU returns the user and system time that this process has used.
func ProcessCPU() time.Duration {
	var usage unix.Rusage
	_ = unix.Getrusage(unix.RUSAGE_SELF, &usage) // fails only for a bad argument
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
