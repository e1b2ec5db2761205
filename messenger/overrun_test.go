package messenger_test

import (
	"testing"
	"time"

	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/messenger/internal/flow"
	"github.com/asyncmsgr/msgr/messenger/internal/msgr2"
	"github.com/asyncmsgr/msgr/stack/stacktest"
)

func TestPeerThatBreaksTheRulesOfWindowsIsRefused(t *testing.T) {
	type frame struct {
		size      int
		remaining uint32
		flags     msgr2.Flags
	}
	begin := frame{flow.LeastFragment, 5000, 0}
	for name, frames := range map[string][]frame{
		"more than its window":          {{60 << 10, 0, 0}, {60 << 10, 0, 0}, {60 << 10, 0, 0}, {60 << 10, 0, 0}, {60 << 10, 0, 0}},
		"more than the largest message": {{1000, 1 << 30, 0}},
		"a fragment of nothing":         {{1000, 0, msgr2.Continues}},
		"a fragment of another length":  {begin, {1000, 5000, msgr2.Continues}},
		"tiny fragments":                {begin, {1, 4999, msgr2.Continues}},
		"too many unfinished":           {begin, begin, begin, begin, begin},
	} {
		simulate(t, func(t *testing.T, network *stacktest.Network) {
			server := start(t, network, hostA, messenger.Options{Handler: untilClosed, Policy: policy(messenger.Policy{RecvBytes: 128 << 10})})
			peer := shakeHandsAs(t, network, server, true)
			peer.open()
			for i, f := range frames {
				if err := peer.send(msgr2.Header{Seq: uint64(i + 1), Remaining: f.remaining, Flags: f.flags}, sized(f.size)); err != nil {
					t.Fatal(err)
				}
			}
			if settle(); server.count("msgr_protocol_errors") != 1 {
				t.Errorf("%s: it was not refused", name)
			}
			time.Sleep(10 * time.Second)
			server.wantAtRest()
		})
	}
}

// FuzzWindows sends frames whose every field is chosen by the input, eight bytes each.
func FuzzWindows(f *testing.F) {
	f.Add([]byte{0, 1, 4, 8, 0, 0, 0, 0, 0, 1, 4, 4, 1, 0, 0, 0, 0, 1, 4, 0, 1, 0, 0, 0})
	f.Add([]byte{0, 1, 1, 0, 0, 2, 0, 0, 1, 9, 9, 9, 1, 1, 3, 3, 0, 1, 200, 0, 2, 3, 0, 0})
	f.Fuzz(func(t *testing.T, input []byte) {
		simulate(t, func(t *testing.T, network *stacktest.Network) {
			server := start(t, network, hostA, messenger.Options{
				Handler: echo, TotalRecvBytes: 256 << 10, Policy: policy(messenger.Policy{Delivery: messenger.Lossless, ByPriority: true, SessionTimeout: time.Second}),
			})
			peer := shakeHandsAs(t, network, server, true)
			peer.open()
			seq := uint64(0)
			for rest, err := input, peer.socket.SetDeadline(time.Now().Add(time.Second)); err == nil && len(rest) >= 8; rest = rest[8:] {
				n := func(i int) uint64 { return uint64(rest[i]) << 8 }
				if seq += uint64(rest[1]); rest[0]%2 == 0 {
					err = peer.send(msgr2.Header{
						Seq: seq, Remaining: uint32(n(3)), Flags: msgr2.Flags(rest[4]), TID: uint64(rest[5]) << 62, Priority: uint16(rest[6]), AckSeq: uint64(rest[7]),
					}, sized(int(n(2))))
					continue
				}
				update := msgr2.Update{
					Received: uint64(rest[1]), Granted: [2]uint64{n(2) << rest[3], n(3) << 8}, Forfeited: [2]uint64{n(4), n(5)},
					Finished: uint64(rest[6]), Depth: rest[6], Draining: rest[7]&1 != 0, HandlerWaits: rest[7]&2 != 0,
				}
				err = peer.framer.WriteFrame(msgr2.TagUpdate, update.Append(nil))
			}
			settle()
			peer.socket.Close()
			time.Sleep(2 * time.Second)
			server.wantAtRest()
		})
	})
}
