package rdma

import (
	"cmp"
	"slices"

	"github.com/asyncmsgr/msgr/stack"
)

// A Dump is the state of a Stack, for the admin socket. No slice is nil.
type Dump struct {
	Providers []ProviderDump `json:"providers"` // in order of preference
	Devices   []DeviceDump   `json:"devices"`   // those that connections have opened
	Sockets   []SocketDump   `json:"sockets"`   // the queue pairs; TCP fallbacks are left out

	Credits           int `json:"credits"`
	CreditsFree       int `json:"credits_free"`
	HandshakesPending int `json:"handshakes_pending"`

	Timeouts []*TimeoutError `json:"timeouts"` // the latest, oldest first
}

// ProviderDump says whether a provider can be used, and if not, why.
type ProviderDump struct {
	Name    string `json:"name"`
	Usable  bool   `json:"usable"`
	Problem string `json:"problem"`
}

// DeviceDump is an open device.
type DeviceDump struct {
	Provider string     `json:"provider"`
	Name     string     `json:"name"`
	Pools    []PoolDump `json:"pools"`
}

// PoolDump counts the chunks of one pool. At rest, Total = Free + Posted + InQueue.
type PoolDump struct {
	Name      string `json:"name"`
	ChunkSize int    `json:"chunk_size"`
	Limit     int    `json:"limit"`
	Total     int    `json:"total"` // registered so far
	Free      int    `json:"free"`
	Posted    int    `json:"posted"`  // with the device, or about to be
	InQueue   int    `json:"inqueue"` // unread, or lent and not released
}

// SocketDump is one queue pair, with the reason for its device, port and GID.
type SocketDump struct {
	Local    string `json:"local"`
	Peer     string `json:"peer"`
	Provider string `json:"provider"`
	Reason   string `json:"reason"`
	stack.RDMAInfo
}

// Dump returns the stack's state. It answers while traffic is stuck.
func (st *Stack) Dump() Dump {
	dump := Dump{
		Devices: []DeviceDump{}, Sockets: []SocketDump{},
		Credits: st.options.Credits, CreditsFree: int(st.credits.free.Load()),
		HandshakesPending: int(st.counters.pendingHandshakes.Load()),
	}
	for _, p := range st.providers {
		info := ProviderDump{Name: p.name, Usable: p.problem == nil}
		if p.problem != nil {
			info.Problem = p.problem.Error()
		}
		dump.Providers = append(dump.Providers, info)
	}

	posted, unread := make(map[*pool]int), make(map[*pool]int)
	st.eachSocket(func(s *socket) {
		dump.Sockets = append(dump.Sockets, SocketDump{
			Local: s.LocalAddr().String(), Peer: s.peer, Provider: s.device.key.provider, Reason: s.reason, RDMAInfo: s.infoLocked(),
		})
		s.countChunksLocked(posted, unread)
	})
	slices.SortFunc(dump.Sockets, func(a, b SocketDump) int {
		return cmp.Or(cmp.Compare(a.Peer, b.Peer), cmp.Compare(a.Local, b.Local))
	})
	for _, d := range st.openDevices() {
		info := DeviceDump{Provider: d.key.provider, Name: d.key.name}
		for _, p := range d.pools() {
			p.mu.Lock()
			info.Pools = append(info.Pools, PoolDump{
				Name: p.name, ChunkSize: p.size, Limit: p.limit, Total: p.total,
				Free: len(p.free), Posted: posted[p], InQueue: unread[p] + p.lent,
			})
			p.mu.Unlock()
		}
		dump.Devices = append(dump.Devices, info)
	}

	st.mu.Lock()
	defer st.mu.Unlock()
	dump.Timeouts = append([]*TimeoutError{}, st.timeouts...)
	return dump
}

// countChunksLocked adds the socket's chunks to their pools' counts. Lent ones are left out.
func (s *socket) countChunksLocked(posted, unread map[*pool]int) {
	posted[s.pool] += s.posted.len() + len(s.unposted)
	for i := range s.records.len() {
		if a := s.records.at(i); !a.lent() {
			unread[s.pool]++
		} else if a.spare != nil {
			posted[s.pool]++
		}
	}
	for i := range s.pulls.len() {
		switch a := s.pulls.at(i); {
		case !s.fromPullPool(a) || a.lent():
		case i < s.pullsDone:
			unread[a.chunk.pool]++
		default:
			posted[a.chunk.pool]++
		}
	}
	for i := range s.inFlight.len() {
		if c := s.inFlight.at(i).chunk; c != nil {
			posted[c.pool]++
		}
	}
}

// Status implements [stack.Socket].
func (s *socket) Status() stack.Status {
	s.mu.Lock()
	defer s.mu.Unlock()
	return stack.Status{Stack: "rdma", Provider: s.device.key.provider, Reason: s.reason, RDMA: new(s.infoLocked())}
}

func (s *socket) infoLocked() stack.RDMAInfo {
	now := s.stack.now()
	info := stack.RDMAInfo{
		Dialect: DialectNative, State: "closed",
		Device: s.path.Device, Port: int(s.path.Port), GIDIndex: s.path.GIDIndex, QPN: s.local.QPN, PeerQPN: s.remote.QPN,
		MTU: s.mtu, ChunkSize: s.chunkSize, PeerCredits: s.window, PeerCreditsHiw: s.returnMark, ConcurrentSends: s.concurrentSends,
		SendCredits: s.ledger.Held(), SendCreditsMin: s.fewestCredits, PeerSendCredits: s.ledger.Granted(), CreditsOwed: s.ledger.Owed(),
		SendsInFlight: s.dataInFlight, OffersPending: s.offers.len(),
		UnreadChunks: s.records.len(), UnreadBytes: s.unreadBytes, LentChunks: int(s.lent.Load()), ExportedBytes: int64(s.arena.size()),
		WaitingFor: string(s.blockedIn), LastHeardSeconds: now.since(s.lastHeard).Seconds(),
	}
	if s.ceph {
		info.Dialect = DialectCeph
	}
	switch s.state {
	case open:
		info.State = "open"
	case lingering:
		info.State = "closing"
	}
	if s.blockedIn != "" {
		info.WaitingSeconds = now.since(s.blockedAt).Seconds()
	}
	if s.fault != nil {
		info.Fault = s.fault.Error()
	}
	return info
}
