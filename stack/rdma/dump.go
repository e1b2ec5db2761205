package rdma

import (
	"cmp"
	"slices"

	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/chunk"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/stream"
)

// A Dump is a snapshot of a Stack's state. The admin command "messenger dump" includes
// it as JSON. Its slices are never nil.
type Dump struct {
	Providers []ProviderDump `json:"providers"` // in order of preference
	Devices   []DeviceDump   `json:"devices"`   // the devices that are open
	Sockets   []SocketDump   `json:"sockets"`   // excludes connections that fell back to TCP

	Credits           int `json:"credits"`      // Options.Credits, which each worker has
	CreditsFree       int `json:"credits_free"` // the fewest free credits of any worker
	HandshakesPending int `json:"handshakes_pending"`

	Timeouts []*TimeoutError `json:"timeouts"` // the last 16, oldest first
}

// A ProviderDump reports whether a provider is usable, and if not, why.
type ProviderDump struct {
	Name    string `json:"name"`
	Usable  bool   `json:"usable"`
	Problem string `json:"problem"`
}

// A DeviceDump describes an open device. Each pool is summed over all workers.
type DeviceDump struct {
	Provider string     `json:"provider"`
	Name     string     `json:"name"`
	Pools    []PoolDump `json:"pools"`
}

// A PoolDump counts the chunks in one pool of registered memory. When no traffic is
// moving, Total = Free + Posted + InQueue.
type PoolDump struct {
	Name      string `json:"name"`
	ChunkSize int    `json:"chunk_size"` // in bytes
	Limit     int    `json:"limit"`      // the most that Total may grow to
	Total     int    `json:"total"`      // registered now
	Free      int    `json:"free"`
	Posted    int    `json:"posted"`  // posted to the device, or reserved for posting
	InQueue   int    `json:"inqueue"` // received but unread, or held by the application
}

// A SocketDump describes one RDMA connection. Reason explains the choice of its
// device, port and GID.
type SocketDump struct {
	Local    string `json:"local"`
	Peer     string `json:"peer"`
	Provider string `json:"provider"`
	Reason   string `json:"reason"`
	stack.RDMAInfo
}

// Dump returns a snapshot of the Stack's state. It does not block on stalled connections.
func (st *Stack) Dump() Dump {
	dump := Dump{
		Devices: []DeviceDump{}, Sockets: []SocketDump{},
		Credits: st.options.Credits, CreditsFree: int(st.fewestCredits()),
		HandshakesPending: int(st.counters.PendingHandshakes.Load()),
	}
	for _, p := range st.providers {
		info := ProviderDump{Name: p.name, Usable: p.problem == nil}
		if p.problem != nil {
			info.Problem = p.problem.Error()
		}
		dump.Providers = append(dump.Providers, info)
	}

	posted, unread := make(map[*chunk.Pool]int), make(map[*chunk.Pool]int)
	for _, s := range st.allSockets() {
		dump.Sockets = append(dump.Sockets, SocketDump{
			Local: s.LocalAddr().String(), Peer: s.peer, Provider: s.device.key.provider, Reason: s.reason, RDMAInfo: s.info(),
		})
		s.update(func(m *stream.Stream) { m.CountChunks(posted, unread) })
	}
	slices.SortFunc(dump.Sockets, func(a, b SocketDump) int {
		return cmp.Or(cmp.Compare(a.Peer, b.Peer), cmp.Compare(a.Local, b.Local))
	})
	for _, d := range st.openDevices() {
		pools, last := d.memory.Pools(), len(dump.Devices)-1
		if last < 0 || dump.Devices[last].Provider != d.key.provider || dump.Devices[last].Name != d.key.name {
			dump.Devices = append(dump.Devices, DeviceDump{Provider: d.key.provider, Name: d.key.name, Pools: make([]PoolDump, len(pools))})
			last++
		}
		for _, memory := range d.memories() {
			for i, p := range memory.Pools() {
				dump.Devices[last].Pools[i].add(p.State(), posted[p], unread[p])
			}
		}
	}

	st.mu.Lock()
	defer st.mu.Unlock()
	dump.Timeouts = append([]*TimeoutError{}, st.timeouts...)
	return dump
}

func (d *PoolDump) add(p chunk.State, posted, unread int) {
	d.Name, d.ChunkSize = p.Name, p.ChunkSize
	d.Limit += p.Limit
	d.Total += p.Total
	d.Free += p.Free
	d.Posted += posted
	d.InQueue += unread + p.Lent
}

// Status implements [stack.Socket].
func (s *socket) Status() stack.Status {
	return stack.Status{Stack: "rdma", Provider: s.device.key.provider, Reason: s.reason, RDMA: new(s.info())}
}

func (s *socket) info() stack.RDMAInfo {
	v := s.snapshot()
	now := s.device.stack.clock.Now()
	info := stack.RDMAInfo{
		Dialect: DialectNative, State: "closed",
		Device: s.path.Device, Port: int(s.path.Port), GIDIndex: s.path.GIDIndexFor(s.route), QPN: s.local.QPN, PeerQPN: s.remote.QPN,
		MTU: cmp.Or(s.mtu(), s.local.MTU), ChunkSize: v.ChunkSize, PeerCredits: v.Window, PeerCreditsHiw: v.ReturnMark, ConcurrentSends: v.ConcurrentSends,
		SendCredits: v.Held, SendCreditsMin: v.FewestHeld, PeerSendCredits: v.Granted, CreditsOwed: v.Owed,
		SendsInFlight: v.SendsInFlight, OffersPending: v.Offers,
		UnreadChunks: v.UnreadRecords, UnreadBytes: v.UnreadBytes, LentChunks: v.LentChunks, ExportedBytes: int64(s.arena.Size()),
		WaitingFor: v.BlockedIn.String(), LastHeardSeconds: now.Since(v.LastHeard).Seconds(),
	}
	if v.Ceph {
		info.Dialect = DialectCeph
	}
	switch v.State {
	case stream.Open:
		info.State = "open"
	case stream.Lingering:
		info.State = "closing"
	}
	if v.BlockedIn != stream.NoQueue {
		info.WaitingSeconds = now.Since(v.BlockedAt).Seconds()
	}
	if v.Fault != nil {
		info.Fault = v.Fault.Error()
	}
	return info
}
