package discovery

// Memlock is what bounds the memory that this process may pin.
type Memlock struct {
	Applies bool  // false if the limit is infinite, or CAP_IPC_LOCK lifts it
	Limit   int64 // bytes, if it applies
	Pinned  int64 // bytes, on all devices
}

// RaiseMemlock says how to lift the limit.
const RaiseMemlock = "raise the limit with `ulimit -l`, LimitMEMLOCK= in a systemd unit, or `--ulimit memlock=-1` for a container"
