package rdma

import (
	"strings"
	"testing"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs/fake"
)

func TestCreditSettingsFollowLustresRules(t *testing.T) {
	for name, tt := range map[string]struct {
		asked                 Options
		peer, hiw, concurrent int
		logged                []string // one for each line
	}{
		"defaults are silent":      {Options{}, 32, 16, 32, nil},
		"in range is kept":         {Options{PeerCredits: 16, PeerCreditsHiw: 15, ConcurrentSends: 32}, 16, 15, 32, nil},
		"window is raised to 8":    {Options{PeerCredits: 2}, 8, 4, 8, []string{"peer_credits asked=2 used=8"}},
		"window is cut to a byte":  {Options{PeerCredits: 300, Credits: 1024}, 255, 127, 255, []string{"peer_credits asked=300 used=255"}},
		"credits has the last say": {Options{PeerCredits: 8, Credits: 4}, 4, 2, 4, []string{"peer_credits asked=8 used=4"}},
		"hiw is at least half":     {Options{PeerCreditsHiw: 1}, 32, 16, 32, []string{"peer_credits_hiw asked=1 used=16"}},
		"hiw is below the window":  {Options{PeerCreditsHiw: 32}, 32, 31, 32, []string{"peer_credits_hiw asked=32 used=31"}},
		"sends are at most double": {Options{ConcurrentSends: 99}, 32, 16, 64, []string{"concurrent_sends asked=99 used=64"}},
		"few sends draw a warning": {Options{ConcurrentSends: 1}, 32, 16, 16, []string{"concurrent_sends asked=1 used=16", "is below"}},
	} {
		n := fakeNode(t, fake.New(), tt.asked)
		if o := n.options; o.PeerCredits != tt.peer || o.PeerCreditsHiw != tt.hiw || o.ConcurrentSends != tt.concurrent {
			t.Errorf("%s: got %d, %d, %d, want %d, %d, %d", name, o.PeerCredits, o.PeerCreditsHiw, o.ConcurrentSends, tt.peer, tt.hiw, tt.concurrent)
		}
		log := n.logged.String()
		for _, want := range tt.logged {
			if !strings.Contains(log, want) {
				t.Errorf("%s: the log lacks %q", name, want)
			}
		}
		if strings.Count(log, "\n") != len(tt.logged) {
			t.Errorf("%s: got the log %q, want %d lines", name, log, len(tt.logged))
		}
	}
}

func TestBadOptionIsNamed(t *testing.T) {
	for want, o := range map[string]Options{
		`provider is "verbs"; use auto`:   {Provider: "verbs"},
		`dialect is "lustre"`:             {Dialect: "lustre"},
		"buffer_size is 100; use 1024":    {BufferSize: 100},
		"retry_count is 8; use 0 to 7":    {RetryCount: new(8)},
		"credits is -1":                   {Credits: -1},
		"timeout is -1ns":                 {Timeout: -1},
		"receive_buffers is 35, but one ": {ReceiveBuffers: 35},
	} {
		_, err := New(o)
		wantErrorText(t, err, "ms_async_rdma_"+want)
	}
}

func TestEndsAgreeOnTheSmallerTerms(t *testing.T) {
	host := fake.NewWith(fake.Config{MTU: 4096})
	a := fakeNode(t, host, Options{PeerCredits: 32, PeerCreditsHiw: 24, ConcurrentSends: 64, BufferSize: 4 << 10})
	b := fakeNode(t, host.Peer(fake.Config{MTU: 512}), Options{PeerCredits: 8, BufferSize: 32 << 10})
	near, far := a.dial(b.listen())
	transfer(t, near, far, pattern(60<<10))
	transfer(t, far, near, pattern(60<<10))
	for i, want := range [][5]int{{512, 4 << 10, 8, 6, 16}, {512, 4 << 10, 8, 4, 8}} {
		q := []*node{a, b}[i].Dump().Sockets[0]
		if got := [5]int{q.MTU, q.ChunkSize, q.PeerCredits, q.PeerCreditsHiw, q.ConcurrentSends}; got != want {
			t.Errorf("end %d: MTU, chunk, window, hiw and sends are %v, want %v", i, got, want)
		}
	}
	if err := host.Misuses(); err != nil {
		t.Error(err)
	}
}
