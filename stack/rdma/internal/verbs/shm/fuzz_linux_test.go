package shm

import (
	"encoding/binary"
	"testing"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs/verbstest"
)

// FuzzRingReader takes every word whatever its tag, to try the checks behind that one.
func FuzzRingReader(f *testing.F) {
	ring := newTestRing(512, 3)
	for _, n := range []int{0, 48, 200, 100, 49} {
		ring.write(f, make([]byte, n))
	}
	ring.w.publish()
	f.Add(ring.w.mem[headerSize:])
	f.Fuzz(func(t *testing.T, records []byte) {
		mem := make([]byte, headerSize+max(len(records), lineSize))
		copy(mem[headerSize:], records)
		r := newRingReader(mem)
		jumps := 0
		for range 1000 {
			word, _ := r.peek()
			at := r.at
			got, err := r.take(word)
			if err != nil {
				return
			}
			if jumps++; got.kind != jumpRecord {
				jumps = 0
			}
			if jumps > 1 || r.at%lineSize != 0 || r.at < headerSize || at+prefixSize+len(got.payload) > len(mem) {
				t.Fatalf("took %#x at %d of %d, and went to %d after %d jumps", word, at, len(mem), r.at, jumps)
			}
		}
	})
}

// The steps of FuzzPeer's script. Each is a byte and a 32-bit argument.
const (
	forgeRecord = iota
	forgeHeader
	sendControl
	sendExport
	victimSends
	victimReads
	victimArms
	scriptSteps
)

// FuzzPeer plays a script of lies against a live queue pair, which must end each
// request once, write nowhere else, and leave its neighbour working.
func FuzzPeer(f *testing.F) {
	f.Add([]byte{forgeRecord, 8, 0, 0, 0, forgeRecord, 40, 0, 0, 2, forgeRecord, 1, 1, 0, 1})
	f.Add([]byte{forgeHeader, 2, 9, 0, 0, victimSends, 200, 0, 0, 0, forgeHeader, 0, 7, 0, 0, victimSends, 1, 0, 0, 0})
	f.Add([]byte{sendExport, 0, 16, 0, 0, victimReads, 1, 9, 0, 0, victimReads, 2, 0, 0, 0})
	f.Add([]byte{victimArms, 0, 0, 0, 0, sendControl, 'D', 0, 0, 0, sendControl, 'D', 0, 0, 0})
	f.Fuzz(func(t *testing.T, script []byte) {
		d := newDuel(t)
		victim, own, near := pairOf(d.victim), pairOf(d.liar).own, d.victim.Device
		guarded := d.victim.Memory(128)
		posted := victimReceives
		post := func(r verbs.Request) {
			r.ID, r.Signalled = uint64(posted)+firstReceive, true
			if d.victim.PostSend([]verbs.Request{r}) == nil {
				posted++
			}
		}
		var ended []verbs.Completion
		for script = script[:min(len(script), 500)]; len(script) >= 5; script = script[5:] {
			argument := binary.LittleEndian.Uint32(script[1:])
			switch script[0] % scriptSteps {
			case forgeRecord:
				d.forge(victim.in.at, victim.in.sequence, recordKind(argument>>24), int(argument&(1<<24-1)))
			case forgeHeader:
				[...]interface{ Store(uint64) }{&own.armed, &own.failed, &own.posted, &own.finished}[argument%4].Store(uint64(int32(argument) >> 8))
			case sendControl:
				_ = d.control(string(script[1:][:1+script[4]%2])) // the victim may have hung up
			case sendExport:
				_ = d.control("E", memfd(t, int64(argument), 0, seals))
			case victimSends:
				p := verbstest.Pattern(0, int(argument%victimRoom))
				post(verbs.Request{Len: len(p), Inline: [][]byte{p}})
			case victimReads:
				guarded.Mem[64] = 1
				post(verbs.Request{Op: verbs.Read, Region: guarded, Len: 64, RKey: argument % 256, RemoteAddr: uint64(int32(argument) >> 8)})
				if guarded.Mem[64] != 1 {
					t.Fatal("a READ wrote past its end")
				}
			case victimArms:
				deviceOf(near).armAll()
			}
			deviceOf(near).checkParked(0)
			ended = append(ended, near.Drain()...)
		}
		d.victim.Fail()
		seen := map[uint64]bool{}
		for _, c := range append(ended, near.Drain()...) {
			if seen[c.ID] || c.Len > victimRoom {
				t.Fatalf("%+v came twice, or is longer than its receive", c)
			}
			seen[c.ID] = true
		}
		if len(seen) != posted {
			t.Fatalf("%d of %d requests ended", len(seen), posted)
		}
		d.expectHonestPairWorks()
	})
}

// FuzzHello checks that only the exact hello, with a ring of a usable size, connects.
func FuzzHello(f *testing.F) {
	f.Add([]byte{}, uint32(1<<16))
	f.Add([]byte{32: 1}, uint32(headerSize))
	f.Add([]byte{40: 0}, uint32(headerSize+lineSize+1))
	f.Fuzz(func(t *testing.T, flips []byte, size uint32) {
		peer, dialer := verbs.Endpoint{LID: verbs.SharedMemoryLID}, open(t).NewEnd(4, 64)
		proven := proofOf(peer.GID, dialer.Endpoint().GID)
		good := append(proven[:], version)
		message := append(append([]byte{}, good...), make([]byte, min(max(len(flips)-len(good), 0), 100))...)
		for i := range min(len(flips), len(message)) {
			message[i] ^= flips[i]
		}
		knock(t, dialer, message, memfd(t, int64(size), 0, seals))
		err := dialer.Connect(peer, verbs.Link{Dialer: true})
		if want := string(message) == string(good) && size >= headerSize+lineSize && size <= maxRingSize; (err == nil) != want {
			t.Fatalf("Connect gave %v, want success: %t", err, want)
		}
	})
}
