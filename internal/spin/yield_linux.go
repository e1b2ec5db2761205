package spin

import "golang.org/x/sys/unix"

// yieldThread offers the core to another thread, such as the peer's.
func yieldThread() { unix.RawSyscallNoError(unix.SYS_SCHED_YIELD, 0, 0, 0) }
