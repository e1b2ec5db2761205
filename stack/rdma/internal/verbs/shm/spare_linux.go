package shm

import (
	"fmt"
	"runtime"

	"golang.org/x/sys/unix"
)

// withSpareDescriptor runs f so that it can open one descriptor even though the
// process has none left. Simply closing a spare would race with other goroutines.
// Instead f runs on a thread with a private copy of the descriptor table, in which
// expendable is closed. That copy, and whatever f opened, disappear with the thread.
func withSpareDescriptor(expendable int, f func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == unix.Getpid() {
			// The main thread never ends. While it is held, the next goroutine gets another.
			defer runtime.UnlockOSThread()
			done <- withSpareDescriptor(expendable, f)
			return
		}
		// Containers often forbid unshare, and Linux has close_range only from 5.9.
		err := unix.CloseRange(uint(expendable), uint(expendable), unix.CLOSE_RANGE_UNSHARE)
		if err != nil {
			if err = unix.Unshare(unix.CLONE_FILES); err == nil {
				err = unix.Close(expendable)
			}
		}
		if err != nil {
			done <- fmt.Errorf("%w, and none can be borrowed (%w); raise ulimit -n", unix.EMFILE, err)
			return
		}
		done <- f()
	}()
	return <-done
}
