package messenger

import "time"

// TicketsDue returns when the tickets from a real Ceph monitor should be
// renewed, or the zero Time if none are held. Each Dial of a monitor renews
// them, which package cephmon does in time. Messengers need no tickets for each other.
func (m *Messenger) TicketsDue() time.Time { return m.connector.Handshaker.RenewAt() }
