// Package messenger exchanges ordered messages between processes, over TCP, RDMA or any
// other [stack.Stack]. It speaks Ceph's msgr2 protocol, so a peer can be another msgr
// program or a Ceph daemon.
//
// A [Messenger] listens and dials, and each session with a peer is a [Conn]. [Conn.Send]
// queues a one-way message, and [Conn.Call] also waits for a reply. Incoming messages go
// to the [Handler], which answers with [Conn.Reply]. A [Policy] sets each Conn's limits,
// and whether it survives a broken socket.
//
// # Delivery
//
// On a lossless Conn, messages reach the Handler in order, with no duplicates or gaps,
// across any number of reconnects. If the peer restarts, the Conn ends with
// [ErrPeerReset]; nothing is replayed into a new session. When a Conn ends, an
// unacknowledged message may or may not have arrived. An acknowledgement means that the
// message was received, not that it was handled.
//
// A lossy Conn, the default, keeps the same order but ends when its socket fails. Messages
// for the Handler are reordered only under Policy.ByPriority.
//
// # Flow control
//
// Send and receive queues are bounded for each Conn ([Policy]) and for the whole Messenger
// ([Options]). A slow Handler therefore makes the peer's Send block. Between msgr peers,
// replies to calls, acknowledgements and keepalives still get through.
//
// # Errors
//
// An error from Send, Reply, Call or Flush matches either [ErrNotSent], after which a
// retry is safe, or [ErrOutcomeUnknown]. It also wraps the cause, so test it with
// [errors.Is].
//
// # Memory
//
// A Handler's [Message] is valid only until the Handler returns; [Message.Retain] keeps it
// longer. The caller must release every Message that Retain or Call returns.
package messenger
