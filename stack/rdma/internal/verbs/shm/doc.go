// Package shm is the verbs provider for processes on one host.
//
// Every piece of shared memory has one writer, which seals it before the peer
// gets it. A queue pair writes its SENDs to a ring of its own, from which the
// peer's Poll copies them into posted receives. A READ is a copy from a mapping
// of the peer's export. A Unix socket beside them carries descriptors, wakes a
// peer that has stopped watching the ring, and ends when the peer dies.
//
// Nothing that a peer writes is trusted: each shared word is read once and
// checked, and a breach fails that queue pair alone. docs/rdma-wire.md has more.
package shm
