package messenger

import "time"

// TicketsDue returns when the tickets from a Ceph monitor should be renewed, or the zero
// Time if there are none. Dialling a monitor renews them, and package cephmon does that
// automatically. Tickets are needed only to dial Ceph's other daemons, never between
// Messengers.
func (m *Messenger) TicketsDue() time.Time { return m.connector.Handshaker.RenewAt() }
