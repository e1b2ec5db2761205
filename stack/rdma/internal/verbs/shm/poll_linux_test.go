package shm

import (
	"bytes"
	"errors"
	"net"
	"testing"

	"github.com/asyncmsgr/msgr/internal/test/testenv"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs/verbstest"
)

func TestPollSkipsIdlePairsAndStillHearsThem(t *testing.T) {
	d := open(t)
	near, far := addIdlePairs(t, d, 100)
	if watched := len(deviceOf(d).watched); watched > alwaysWatch {
		t.Fatalf("Poll looks at %d idle pairs, want at most %d", watched, alwaysWatch)
	}
	for i := range near {
		near[i].Receive(uint64(i), 1, 64)
		far[i].Send(1, nil)
	}
	heard := 0
	testenv.Eventually(t, "Poll alone to find every SEND", func() bool {
		heard += len(d.Drain())
		return heard == len(near)
	})
}

func TestSpinningTakesNoDoorbellAndNoAllocation(t *testing.T) {
	d := open(t)
	addIdlePairs(t, d, 10)
	near, far := verbstest.Pair(d, open(t), 2*echoDepth, echoMaxSend)
	export, err := far.Export(4096)
	check(t, err)
	read := []verbs.Request{{ID: bounceID, Op: verbs.Read, Region: near.Memory(4096), Len: 4096, RKey: export.RKey}}
	ends := [2]*verbstest.End{near, far}
	var bouncers [2]*bouncer
	for i, e := range ends {
		bouncers[i] = newBouncer(e.QueuePair, e.Memory(echoDepth*echoMaxSend))
		check(t, e.PostRecv(bouncers[i].receives))
	}
	message := make([]byte, 1000)
	bounce := func() {
		for range 200 { // several segments
			check(t, near.PostSend(read))
			for i := range ends {
				check(t, bouncers[i].send(message))
				_, err := bouncers[1-i].next(ends[1-i].Device.Device, true)
				check(t, err)
			}
		}
	}
	if allocs := testing.AllocsPerRun(5, bounce); allocs != 0 {
		t.Errorf("200 round trips made %v allocations, want 0", allocs)
	}
	if rung := pairOf(near).rungEpoch.Load() + pairOf(far).rungEpoch.Load(); rung != 0 {
		t.Errorf("%d doorbells were rung, want 0", rung)
	}
}

func TestParkingTakesOneDoorbellAndNoAllocation(t *testing.T) {
	d := open(t)
	_, e := dialChild(t, d, parking, false)
	b := newBouncer(e.QueuePair, e.Memory(echoDepth*echoMaxSend))
	check(t, e.PostRecv(b.receives))
	allocs := testing.AllocsPerRun(200, func() {
		check(t, b.send(nil))
		_, err := b.next(d.Device, false)
		check(t, err)
	})
	if allocs != 0 {
		t.Errorf("a round trip made %v allocations, want 0", allocs)
	}

	from, to := verbstest.Pair(open(t), open(t), 8, 64)
	to.Receive(1, 8, 64)
	to.Device.Drain()
	if !deviceOf(to.Device).armAll() {
		t.Fatal("an idle device would not arm")
	}
	for range 8 {
		from.Send(1, nil)
	}
	for pairOf(to).readControl() {
	}
	if got := pairOf(to).imports.doorbells; got != 1 || pairOf(to).failed() {
		t.Errorf("8 SENDs to a parked peer rang %d doorbells, want 1", got)
	}
}

// The flooder keeps dst full at every Poll.
func TestFloodStarvesNobody(t *testing.T) {
	const depth, flood, quiet, own = 64, 1000, 1, 2
	d, other := open(t), open(t)
	flooded, flooder := verbstest.Pair(d, other, depth, 64)
	near, far := verbstest.Pair(d, other, 4, 64)
	again := []verbs.Receive{{ID: flood, Region: flooded.Memory(64), Len: 64}}
	send := func() {
		check(t, flooded.PostRecv(again))
		flooder.Post(verbs.Request{Signalled: true})
		other.Drain()
	}
	d.Drain()
	for range depth {
		send()
	}
	near.Receive(quiet, 1, 64)
	far.Receive(1, 1, 64)
	far.Send(1, nil)
	near.Send(own, nil)

	got := map[uint64]int{}
	for range 6 {
		var one [1]verbs.Completion
		_, err := d.Poll(one[:])
		check(t, err)
		if got[one[0].ID]++; one[0].ID == flood {
			send()
		}
	}
	if got[quiet] != 1 || got[own] != 1 {
		t.Errorf("six Polls gave %v, want one each of %d and %d", got, quiet, own)
	}
}

// The peer has more receives than this end's ring can fill, so SENDs wait for segments.
func TestFullRingWaitsForTheReader(t *testing.T) {
	const size, depth, count = 16 << 10, 2, 200
	from, to := open(t).NewEnd(depth, size), open(t).NewEnd(count, size)
	verbstest.Connect(from, to)
	room := to.Receive(0, count, size)
	post := func(i int) {
		from.Post(verbs.Request{ID: uint64(i), Signalled: true, Len: size, Inline: [][]byte{verbstest.Pattern(i, size)}})
	}
	sent := 0
	for post(0); len(from.Device.Drain()) > 0; post(sent) {
		if sent++; sent == count {
			t.Fatal("the ring never filled")
		}
	}

	arrived := make(chan verbs.Completion, count)
	defer to.Device.Serve(func(c verbs.Completion) error {
		arrived <- c
		return nil
	})()
	for ; sent < count; sent++ {
		if from.Device.Expect(uint64(sent), verbs.Success); sent+1 < count {
			post(sent + 1)
		}
	}
	for i := range count {
		if c := <-arrived; c.ID != uint64(i) || !bytes.Equal(room.Mem[i*size:][:c.Len], verbstest.Pattern(i, size)) {
			t.Fatalf("arrival %d is %+v, or has other bytes", i, c)
		}
	}
}

func TestPairsComeAndGoBesideThePoller(t *testing.T) {
	checkNothingLeaks(t)
	d := open(t)
	arrived := make(chan struct{}, 1)
	defer d.Serve(func(c verbs.Completion) error {
		if c.ID == 1 && c.Status == verbs.Success {
			arrived <- struct{}{}
		}
		return nil
	})()
	for i := range 200 {
		from, to := verbstest.Pair(d, d, 4, 64)
		to.Receive(1, 3, 64)
		from.Send(10, nil)
		<-arrived
		for range 3 { // the last has to wait
			from.Post(verbs.Request{ID: 10})
		}
		if i%2 == 0 {
			from, to = to, from
		}
		check(t, errors.Join(from.Close(), to.Close()))
	}
}

func TestUseAfterCloseIsAnError(t *testing.T) {
	d, err := new(provider).openDevice()
	check(t, err)
	check(t, d.Close())
	waitErr := d.Wait()
	d.Wake()
	_, pollErr := d.Poll(nil)

	e, _ := verbstest.Pair(open(t), open(t), 4, 64)
	check(t, e.Close())
	e.Fail()
	_, exportErr := e.Export(1)
	for call, err := range map[string]error{
		"Poll": pollErr, "PostSend": e.PostSend(nil), "PostRecv": e.PostRecv(nil), "Export": exportErr,
	} {
		if !errors.Is(err, net.ErrClosed) {
			t.Errorf("%s gave %v, want net.ErrClosed", call, err)
		}
	}
	if waitErr == nil {
		t.Error("Wait succeeded on a closed device")
	}
}

func TestTrySendKeepsOrderAndNeverWaits(t *testing.T) {
	a, b := open(t), open(t)
	near, far := verbstest.Pair(a, b, 4, 64)
	try := func(text string) bool {
		return pairOf(near).TrySend(verbs.SendImm, 7, [][]byte{[]byte(text)}, len(text))
	}
	if try("early") {
		t.Error("a SEND was finished with no receive posted")
	}
	near.Send(1, []byte("1")) // it waits for a receive
	room := far.Receive(10, 3, 1)
	if try("passes") {
		t.Error("a SEND passed one that was posted before it")
	}
	a.Expect(1, verbs.Success)
	if !try("2") {
		t.Error("a SEND was refused with nothing in its way")
	}
	b.Expect(10, verbs.Success)
	if c := b.Expect(11, verbs.Success); c.Imm != 7 || string(room.Mem[:2]) != "12" {
		t.Errorf("got %q with %+v, want 12 and the immediate data 7", room.Mem[:2], c)
	}
	if got := a.Drain(); len(got) > 0 {
		t.Errorf("got the completions %+v, want none", got)
	}
	if far.Fail(); try("3") {
		t.Error("a SEND to a failed peer was finished")
	}
}
