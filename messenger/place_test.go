package messenger_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"reflect"
	"testing"
	"testing/synctest"
	"time"

	"github.com/asyncmsgr/msgr/cephx"
	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/stacktest"
)

// serveBytes answers a request from askFor.
func serveBytes(ctx context.Context, c *messenger.Conn, m *messenger.Message) {
	front, data := int(binary.LittleEndian.Uint32(m.Front)), int(binary.LittleEndian.Uint32(m.Front[4:]))
	_ = c.Reply(ctx, m.TID, &messenger.Message{Front: payloadOf(1, front).Bytes(), Data: stack.Buffers{payloadOf(0, data)}}) // the caller sees a failure
}

func askFor(front, data int) *messenger.Message {
	return &messenger.Message{Front: binary.LittleEndian.AppendUint64(nil, uint64(front)|uint64(data)<<32)}
}

func addressOf(p []byte) uintptr { return reflect.ValueOf(p).Pointer() }

func wantPages(t testing.TB, data stack.Buffers) {
	t.Helper()
	for i, piece := range data {
		if addressOf(piece.Bytes())%4096 != 0 || i < len(data)-1 && piece.Len()%4096 != 0 {
			t.Errorf("piece %d of %d has %d bytes at %#x, want whole pages", i+1, len(data), piece.Len(), addressOf(piece.Bytes()))
		}
	}
}

// eachShape runs test with replies around each size at which their way changes.
func eachShape(t *testing.T, p messenger.Policy, test func(t *testing.T, c *messenger.Conn, front, data int)) {
	keys := keyringOf(t, cephx.AES, "client.admin")
	for name, security := range map[string]messenger.Security{"crc": {}, "secure": {Keyring: keys}, "msgr2.0": {Msgr20: true}} {
		t.Run(name, func(t *testing.T) {
			withEachPeer(t, func(t *testing.T, network *stacktest.Network, startPeer starter) {
				server := startPeer(t, network, hostA, messenger.Options{Handler: serveBytes, Security: security})
				c := start(t, network, hostB, messenger.Options{Security: security, Policy: policy(p)}).dial(server)
				for _, data := range []int{3<<20 + 1, 0, 1, 4096, 64 << 10, 64<<10 + 1, 1 << 20} {
					for _, front := range []int{0, 5, 200 << 10} {
						test(t, c, front, data)
					}
				}
			})
		})
	}
}

func TestCallIntoPutsTheDataInTheCallersMemory(t *testing.T) {
	eachShape(t, messenger.Policy{}, func(t *testing.T, c *messenger.Conn, front, data int) {
		memory := make([]byte, data+10)
		reply, err := c.CallInto(t.Context(), askFor(front, data), stack.Borrow(memory))
		if err != nil {
			t.Fatal(err)
		}
		defer reply.Release()
		if want := append(bytes.Clone(payloadOf(0, data).Bytes()), make([]byte, 10)...); !bytes.Equal(memory, want) || !bytes.Equal(reply.Front, payloadOf(1, front).Bytes()) {
			t.Errorf("a front of %d and data of %d: wrong bytes", front, data)
		}
		if reply.Data.Len() != data || data > 0 && addressOf(reply.Data[0].Bytes()) != addressOf(memory) {
			t.Errorf("Data has %d bytes in %d pieces, want the first %d of the caller's", reply.Data.Len(), len(reply.Data), data)
		}
	})
}

func TestCallIntoWithTooLittleRoomFailsAlone(t *testing.T) {
	eachShape(t, messenger.Policy{}, func(t *testing.T, c *messenger.Conn, front, data int) {
		if data == 0 {
			return
		}
		memory := make([]byte, data)
		_, err := c.CallInto(t.Context(), askFor(front, data), stack.Borrow(memory[:data-1]))
		wantError(t, fmt.Sprint(data, " bytes"), err, messenger.ErrTooLarge, messenger.ErrOutcomeUnknown)
		if memory[data-1] != 0 || c.Err() != nil {
			t.Errorf("the byte past the end is %d, and the Conn's error %v", memory[data-1], c.Err())
		}
	})
}

func TestCountedMemoryOfCallIntoLastsAsLongAsTheReply(t *testing.T) {
	simulate(t, func(t *testing.T, network *stacktest.Network) {
		c := start(t, network, hostB, messenger.Options{}).dial(start(t, network, hostA, messenger.Options{Handler: serveBytes}))
		var freed recycleCount
		memory := new(stack.Block).Lend(make([]byte, 1<<20), &freed)
		reply, err := c.CallInto(t.Context(), askFor(0, 1<<20), memory)
		if err != nil {
			t.Fatal(err)
		}
		if memory.Release(); freed != 0 {
			t.Error("the memory was freed under the reply")
		}
		if reply.Release(); freed != 1 {
			t.Errorf("the memory was freed %d times", freed)
		}
	})
}

type recycleCount int

func (n *recycleCount) Recycle() { *n++ }

func TestCallIntoEndsPromptlyInTheMiddleOfItsReply(t *testing.T) {
	for name, end := range map[string]func(context.CancelFunc, *messenger.Conn){
		"cancelled": func(cancel context.CancelFunc, _ *messenger.Conn) { cancel() },
		"closed":    func(_ context.CancelFunc, c *messenger.Conn) { c.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			synctestWithSlowLink(t, func(t *testing.T, network *stacktest.Network) {
				c := start(t, network, hostB, messenger.Options{}).dial(start(t, network, hostA, messenger.Options{Handler: serveBytes}))
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				var ended time.Time
				time.AfterFunc(12*time.Millisecond, func() {
					network.Stall(hostA, hostB)
					time.Sleep(time.Second)
					ended = time.Now()
					end(cancel, c)
				})
				memory := make([]byte, 1<<20)
				_, err := c.CallInto(ctx, askFor(0, len(memory)), stack.Borrow(memory))
				if wantError(t, "CallInto", err, messenger.ErrOutcomeUnknown); time.Since(ended) > 0 {
					t.Errorf("it returned %v late", time.Since(ended))
				}
				if memory[100] == 0 || memory[100<<10] != 0 {
					t.Fatal("the reply was not in its first frame")
				}
				clear(memory)
				network.Resume(hostA, hostB)
				time.Sleep(2 * time.Second)
				if !bytes.Equal(memory, make([]byte, len(memory))) {
					t.Error("the memory was written afterwards")
				}
				if c.Err() == nil {
					mustCall(t, t.Context(), c, askFor(0, 1))
				}
			})
		})
	}
}

// synctestWithSlowLink simulates a link that carries 4 KiB a millisecond.
func synctestWithSlowLink(t *testing.T, test func(*testing.T, *stacktest.Network)) {
	synctest.Test(t, func(t *testing.T) {
		network := stacktest.NewNetwork(4 << 10)
		network.Delay(hostA, hostB, time.Millisecond)
		test(t, network)
	})
}

func TestCallIntoSurvivesDamageAndCuts(t *testing.T) {
	simulate(t, func(t *testing.T, network *stacktest.Network) {
		options := messenger.Options{Handler: serveBytes, Policy: policy(lossless)}
		client := start(t, network, hostB, options)
		c := client.dial(start(t, network, hostA, options))
		for i := range int64(20) {
			if i%2 == 0 {
				network.CorruptAfter(hostA, hostB, 1000+i*100_000)
			} else {
				network.CutAfter(hostA, hostB, i*100_000)
			}
			memory := make([]byte, 2<<20)
			reply, err := c.CallInto(t.Context(), askFor(0, len(memory)), stack.Borrow(memory))
			if err != nil || !bytes.Equal(memory, payloadOf(0, len(memory)).Bytes()) {
				t.Fatalf("call %d: wrong bytes, or %v", i, err)
			}
			reply.Release()
		}
		client.wantCounts(map[string]int64{"msgr_checksum_errors": 10, "msgr_reconnects": 20})
	})
}

func TestAlignDataGivesWholePages(t *testing.T) {
	eachShape(t, messenger.Policy{AlignData: true}, func(t *testing.T, c *messenger.Conn, front, data int) {
		reply, err := c.Call(t.Context(), askFor(front, data))
		if err != nil {
			t.Fatal(err)
		}
		defer reply.Release()
		if wantPages(t, reply.Data); !bytes.Equal(reply.Data.AppendTo(nil), payloadOf(0, data).Bytes()) {
			t.Errorf("a front of %d and data of %d: wrong bytes", front, data)
		}
	})
}

func TestDataGoesUncheckedOnlyIfBothEndsAsk(t *testing.T) {
	for _, tt := range []struct{ dialer, listener bool }{{false, false}, {true, false}, {false, true}, {true, true}} {
		for _, size := range []int{4 << 10, 1 << 20} {
			t.Run(fmt.Sprint(tt, size), func(t *testing.T) {
				simulate(t, func(t *testing.T, network *stacktest.Network) {
					intact := make(chan bool, 3)
					server := start(t, network, hostA, messenger.Options{
						Security: messenger.Security{NoDataCRC: tt.listener}, Policy: policy(lossless),
						Handler: func(_ context.Context, _ *messenger.Conn, m *messenger.Message) {
							intact <- bytes.Equal(append(bytes.Clone(m.Front), m.Data.AppendTo(nil)...), payloadOf(0, 2000+size).Bytes())
						},
					})
					c := start(t, network, hostB, messenger.Options{Security: messenger.Security{NoDataCRC: tt.dialer}, Policy: policy(lossless)}).dial(server)
					unchecked := tt.dialer && tt.listener
					if c.Dump().DataCRC == unchecked {
						t.Errorf("DataCRC is %v", unchecked)
					}
					for _, damage := range []struct {
						at     int64
						intact bool
					}{{-1, true}, {1000, true}, {3000, !unchecked}} {
						if settle(); damage.at > 0 {
							network.CorruptAfter(hostB, hostA, damage.at)
						}
						if err := c.Send(t.Context(), &messenger.Message{Front: payloadOf(0, 2000).Bytes(), Data: stack.Buffers{payloadOf(2000, size)}}); err != nil {
							t.Fatal(err)
						}
						if got := <-intact; got != damage.intact {
							t.Errorf("with damage at %d, intact is %v", damage.at, got)
						}
					}
				})
			})
		}
	}
}
