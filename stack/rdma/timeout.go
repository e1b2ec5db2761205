package rdma

import (
	"encoding/json"
	"fmt"
	"time"
)

// A Queue names the stage at which a send is waiting. In every Queue but QueueActive
// the send has not yet been posted to the device, because it lacks the resource that
// the Queue is named after.
type Queue string

// The queues, in the order that a send passes through them.
const (
	QueuePeerCredits     Queue = "peer_credits"     // the peer has not returned a credit
	QueueConcurrentSends Queue = "concurrent_sends" // the connection's earlier sends have not completed
	QueueCredits         Queue = "credits"          // the sends of the worker's connections have not completed
	QueueSendBuffers     Queue = "send_buffers"     // the pool of send chunks is empty
	QueueActive          Queue = "active"           // posted, but not yet completed or not yet fetched by the peer
)

// A TimeoutError reports a send that was stuck for [Options.Timeout], with the state
// of its connection at that moment. The socket has failed: later writes return this
// error, and so do reads once the data already received has been read.
type TimeoutError struct {
	At    time.Time // when the timeout was detected
	Peer  string    // the remote address
	Queue Queue     // where the send was stuck

	// Internal is how long the send waited before it was posted to the device, Active
	// is the time since then, and Total is their sum.
	Internal, Active, Total time.Duration

	PeerCredits     int // the size of the peer's window
	SendCredits     int // sends that this end could still post
	PeerSendCredits int // sends that the peer could post, as far as this end knew
	CreditsOwed     int // freed by reading but not yet returned to the peer
	SendsInFlight   int // on this connection
	StackCredits    int // how many of the worker's Options.Credits were free

	LastHeard time.Duration // time since anything arrived from the peer
}

// Error describes the timeout and suggests what to check.
func (e *TimeoutError) Error() string {
	ms := func(d time.Duration) time.Duration { return d.Round(time.Millisecond) }
	return fmt.Sprintf("rdma: send to %s timed out in queue %s: %v outstanding (%v internal, %v active); "+
		"credits: %d of %d ours, %d the peer's, %d owed, %d free in the stack; %d sends in flight; peer last heard %v ago; %s",
		e.Peer, e.Queue, ms(e.Internal)+ms(e.Active), ms(e.Internal), ms(e.Active),
		e.SendCredits, e.PeerCredits, e.PeerSendCredits, e.CreditsOwed, e.StackCredits, e.SendsInFlight, ms(e.LastHeard), e.Queue.advice())
}

func (q Queue) advice() string {
	switch q {
	case QueuePeerCredits:
		return "the peer returns no credits and answers no probe: see whether its process is stopped"
	case QueueCredits:
		return "sends to other peers hold every credit: look for a dead peer, or raise ms_async_rdma_credits"
	case QueueSendBuffers:
		return "sends to other peers hold every chunk: look for a dead peer, or raise ms_async_rdma_send_buffers"
	default:
		return "posted sends do not complete: check the link, and whether the peer's process is stopped"
	}
}

// MarshalJSON encodes e as the admin socket shows it, with durations in seconds.
func (e *TimeoutError) MarshalJSON() ([]byte, error) {
	return json.Marshal(struct {
		At              time.Time `json:"at"`
		Peer            string    `json:"peer"`
		Queue           Queue     `json:"queue"`
		Internal        float64   `json:"internal_seconds"`
		Active          float64   `json:"active_seconds"`
		Total           float64   `json:"total_seconds"`
		PeerCredits     int       `json:"peer_credits"`
		SendCredits     int       `json:"send_credits"`
		PeerSendCredits int       `json:"peer_send_credits"`
		CreditsOwed     int       `json:"credits_owed"`
		SendsInFlight   int       `json:"sends_in_flight"`
		StackCredits    int       `json:"stack_credits"`
		LastHeard       float64   `json:"last_heard_seconds"`
	}{
		e.At, e.Peer, e.Queue, e.Internal.Seconds(), e.Active.Seconds(), e.Total.Seconds(),
		e.PeerCredits, e.SendCredits, e.PeerSendCredits, e.CreditsOwed, e.SendsInFlight, e.StackCredits, e.LastHeard.Seconds(),
	})
}
