package discovery

import (
	"math"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// ReadMemlock returns the limit as the kernel's RDMA core applies it.
func ReadMemlock() Memlock {
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) // fails only on a bad argument
	return memlock(limit.Cur, attribute("/proc/self/status"), attribute("/proc/self/uid_map"))
}

func memlock(limit uint64, status, uidMap string) Memlock {
	field := func(name string, base int) uint64 {
		_, rest, _ := strings.Cut(status, "\n"+name+":")
		line, _, _ := strings.Cut(rest, "\n")
		value, _ := strconv.ParseUint(strings.TrimSpace(strings.TrimSuffix(line, "kB")), base, 64)
		return value
	}
	m := Memlock{Pinned: int64(field("VmPin", 10)) << 10}
	// A capability held in a user namespace, as by a rootless container's root, does not count.
	hostUsers := uidMap == "" || slices.Equal(strings.Fields(uidMap), []string{"0", "0", "4294967295"})
	exempt := hostUsers && field("CapEff", 16)&(1<<unix.CAP_IPC_LOCK) != 0
	if !exempt && limit <= math.MaxInt64 {
		m.Applies, m.Limit = true, int64(limit)
	}
	return m
}
