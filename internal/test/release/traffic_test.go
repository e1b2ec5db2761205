//go:build linux

package release

import (
	"net/netip"
	"path/filepath"
	"testing"

	"github.com/asyncmsgr/msgr/cephx"
	"github.com/asyncmsgr/msgr/internal/test/release/party"
	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/rails"
)

var (
	small = []party.Exchange{{Size: party.Size{Data: 64}, Reply: party.Size{Data: 64}}}

	// mixed has messages that this tree would cut into fragments for a peer of its own.
	mixed = []party.Exchange{
		{},
		{Size: party.Size{Front: 1}, Reply: party.Size{Data: 1}},
		{Size: party.Size{Front: 64, Data: 64}, Reply: party.Size{Front: 64}},
		{Size: party.Size{Data: 4<<10 + 1}, Reply: party.Size{Front: 100, Data: 70_000}},
		{Size: party.Size{Front: 600_001}, Reply: party.Size{Data: 1<<20 + 3}},
		{Size: party.Size{Data: 17}, Reply: party.Size{Data: 16 << 10}},
		{Size: party.Size{Front: 33, Data: 1<<20 + 5}, Reply: party.Size{Front: 600_001, Data: 9}},
	}
)

// exchange makes Sends and Calls of every size in both directions at once, and requires that each arrived once.
func (p *pair) exchange() {
	p.t.Helper()
	n := 2 * len(mixed)
	want := p.ours.status().Sent + n
	for _, e := range p.ends() {
		e.start(party.Load{Sends: n, Calls: n, Depth: 3, Exchanges: mixed})
	}
	for _, e := range p.ends() {
		e.finishes()
	}
	for _, e := range p.ends() {
		s := e.until("the Sends to arrive", func(s party.Status) bool { return s.Notes >= want })
		if s.Sent != want || s.Notes != want || s.Ran != want || s.Answered != want || s.Ended != "" {
			p.t.Fatalf("%s: got %+v, want %d of each on an open Conn", e.name, s, want)
		}
	}
}

// exchangeWhileSocketsBreak goes on until both ends have reconnected several times.
func (p *pair) exchangeWhileSocketsBreak() {
	p.t.Helper()
	const reconnects = 3
	for _, e := range p.ends() {
		e.do(party.Command{SocketFailures: 200})
	}
	for ctx := patient(p.t); min(p.ours.status().Conn.Reconnects, p.old.status().Conn.Reconnects) < reconnects; {
		check(p.t, ctx.Err())
		p.exchange()
	}
}

func TestEverySizeCrossesBothWays(t *testing.T) {
	var keys cephx.Keyring
	keyring := filepath.Join(t.TempDir(), "keyring")
	check(t, keys.Generate(party.Entity, cephx.AES))
	check(t, keys.WriteFile(keyring))

	inEachSetting(t, func(t *testing.T, s setting) {
		for mode, keyring := range map[string]string{"crc": "", "secure": keyring} {
			t.Run(mode, func(t *testing.T) {
				s.Keyring = keyring
				p := connect(t, s)
				p.exchange()
				if s.Delivery == messenger.Lossless {
					p.exchangeWhileSocketsBreak()
				}
			})
		}
	})
}

func TestAnEndWithRailsTalksToOneWithout(t *testing.T) {
	options := rails.Options{Rails: []netip.Prefix{netip.MustParsePrefix("127.0.0.1/24"), netip.MustParsePrefix("127.0.1.1/24")}}
	inEachRole(t, func(t *testing.T, s setting) {
		s.Delivery = messenger.Lossless
		s.wrappers = []party.Wrapper{func(under stack.Stack) (stack.Stack, error) { return rails.New(under, options) }}
		p := connect(t, s)
		p.exchange()
		p.exchangeWhileSocketsBreak()
	})
}

func TestLosslessPeersShareOneConn(t *testing.T) {
	inEachRole(t, func(t *testing.T, s setting) {
		s.Delivery = messenger.LosslessPeer
		p := connect(t, s)
		// A Party reports a second Conn as wrong.
		p.ours.do(party.Command{Dial: p.old.status().Addr})
		p.old.do(party.Command{Dial: p.ours.status().Addr})
		p.exchange()
		p.exchangeWhileSocketsBreak()
	})
}

// Two ends of the first release deadlock under this load.
func TestOldClientFinishesLargeCallsAtDepth(t *testing.T) {
	onEachStack(t, func(t *testing.T, s setting) {
		calls := 200
		if testing.Short() {
			calls = 100
		}
		s.oldDials, s.Delivery = true, messenger.Lossless
		p := connect(t, s)
		p.old.start(party.Load{Calls: calls, Depth: 64, Exchanges: []party.Exchange{{Size: party.Size{Data: 1 << 20}, Reply: party.Size{Data: 4 << 20}}}})
		old, ours := p.old.finishes(), p.ours.status()
		if old.Answered != calls || ours.Ran != calls || ours.Conn.Reconnects != 0 {
			t.Errorf("%d Calls ran and %d were answered, with %d reconnects; want %d, and none", ours.Ran, old.Answered, ours.Conn.Reconnects, calls)
		}
	})
}
