package rdma

import (
	"encoding/json"
	"fmt"
	"time"
)

// A Queue is where a send waits. All but QueueActive are internal: the send has
// not been posted, for lack of the thing that the Queue is named after.
type Queue string

// The queues, in the order in which a send passes them.
const (
	QueuePeerCredits     Queue = "peer_credits"     // the peer has not returned a credit
	QueueConcurrentSends Queue = "concurrent_sends" // the connection's earlier sends have not completed
	QueueCredits         Queue = "credits"          // the sends of the worker's connections have not completed
	QueueSendBuffers     Queue = "send_buffers"     // the pool of send chunks is empty
	QueueActive          Queue = "active"           // posted; not completed, or not pulled by the peer
)

// A TimeoutError reports a send that was stuck for Options.Timeout. Its socket
// has failed, and every later call on it gives this error.
type TimeoutError struct {
	At    time.Time
	Peer  string
	Queue Queue

	// Internal and Active are the times before and since the send was posted.
	// Total is their sum.
	Internal, Active, Total time.Duration

	PeerCredits     int // the peer's window at the time, which is at most the agreed peer_credits
	SendCredits     int // records that this end could still send
	PeerSendCredits int // granted to the peer, and not seen spent
	CreditsOwed     int // earned by reading, and not yet returned
	SendsInFlight   int // on this connection
	StackCredits    int // free of its worker's Options.Credits

	LastHeard time.Duration // since anything came from the peer
}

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

// MarshalJSON gives the report as the admin socket shows it, with times in seconds.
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
