// Package shm is the verbs provider for processes on one host. It emulates queue pairs
// with shared memory.
//
// Every piece of shared memory has one writer, which seals it against other writers
// before passing it to the peer. A queue pair writes its SENDs to its own ring, and
// the peer's Poll copies them into posted receives. A READ is a copy from a mapping of
// the peer's export. A Unix socket carries the file descriptors, wakes a peer that has
// stopped watching the ring, and closes when the peer dies.
//
// Nothing that a peer writes is trusted: each shared word is read once and checked,
// and a violation fails only that queue pair. docs/rdma-wire.md has the layouts.
package shm
