// Package soak runs a chain of rpc servers for a long time under faults, and checks
// the outcome of every call. `make soak` starts it. It needs Linux, root, ip and nft.
//
//	load --> front --> middle --> back
//
// The first two hops cross between two network namespaces, on two rails, with TLS and
// cephx secure mode. The last is on the RDMA stack's shared memory, with cephx.
// Each tier has two replicas. Replica a is never stopped, so a leak adds up there.
//
// Every process is the test binary. Servers report each call that they begin, and the
// load each outcome, on one pipe. The test reads that into a ledger, which judges
// the outcomes, and meanwhile brings about one fault after another.
//
// The seed fixes each call and the order of the faults, but not how the two interleave.
package soak
