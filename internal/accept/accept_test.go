package accept

import (
	"bytes"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

// A script is a listener that acts out letters: c connects, f fails, and
// w waits until the episode is over. At the end it is closed.
type script struct {
	letters string
	pauses  []int64 // milliseconds before each Accept
	last    time.Time
	served  int
}

func (s *script) Addr() net.Addr { return &net.TCPAddr{Port: 6800} }

func (s *script) Accept() (struct{}, error) {
	s.pauses = append(s.pauses, time.Since(s.last).Milliseconds())
	defer func() { s.last = time.Now() }()
	if s.letters == "" {
		return struct{}{}, fmt.Errorf("accept: %w", net.ErrClosed)
	}
	letter := s.letters[0]
	s.letters = s.letters[1:]
	switch letter {
	case 'f':
		return struct{}{}, syscall.EMFILE
	case 'w':
		time.Sleep(calm + time.Second)
	}
	return struct{}{}, nil
}

func play(t *testing.T, letters string) (s *script, log string) {
	var lines bytes.Buffer
	synctest.Test(t, func(*testing.T) {
		s = &script{letters: letters, last: time.Now()}
		Loop(s, slog.New(slog.NewTextHandler(&lines, nil)), func(struct{}) { s.served++ })
	})
	return s, lines.String()
}

func TestBacksOffAndRecovers(t *testing.T) {
	s, _ := play(t, "ffffffffcfc")
	want := []int64{0, 5, 10, 20, 40, 80, 160, 250, 250, 0, 5, 0}
	if !slices.Equal(s.pauses, want) || s.served != 2 {
		t.Errorf("served %d with pauses %v, want 2 and %v", s.served, s.pauses, want)
	}
}

func TestLogsOnceAnEpisode(t *testing.T) {
	for name, tt := range map[string]struct {
		letters string
		want    int
	}{
		"closing is no failure": {"cc", 0},
		"a long outage":         {strings.Repeat("f", 1000), 1},
		"hovering at the limit": {strings.Repeat("fc", 5000), 1},
		"a second outage":       {"ffwff", 2},
	} {
		_, log := play(t, tt.letters)
		if got := strings.Count(log, "too many open files"); got != tt.want {
			t.Errorf("%s: logged %d times, want %d", name, got, tt.want)
		}
	}
}
