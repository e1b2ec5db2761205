package rails

import (
	"errors"
	"fmt"
	"time"

	"github.com/asyncmsgr/msgr/stack"
)

// A link that drops everything reports no error for minutes. So a socket with
// traffic ticks ten times a second, and counts the ticks for which a link has
// owed an answer. The link is blamed only while another one does answer: if all
// are silent, the peer may be frozen, and that is for the caller to judge.
const (
	tickInterval  = 100 * time.Millisecond
	idleInterval  = 5 * time.Second
	probeInterval = time.Second

	doubtAfter = 2 // silent ticks before the other links are probed at every tick
	dropAfter  = 5 // further silent ticks, with another link answering, before a link is dropped

	// A link is lossy if it retransmits this share of its segments, and this many times the best link's share.
	lossy, timesLossier = 0.02, 4

	linger = 10 * time.Second // how long a closed socket waits without an acknowledgement
)

type ticker struct {
	timer    *time.Timer
	busy     bool // the timer is set to tickInterval
	stirred  bool // there was traffic since the last tick
	inDoubt  bool // some link has been silent for doubtAfter ticks
	probeDue bool
	probed   time.Duration
	progress time.Duration // when Close was called, or bulk last acknowledged
}

type silence struct {
	heard         bool // input arrived since the last tick
	probing       bool // a Probe is unanswered
	shared        bool // the other links were silent too, so this pause is not the rail's fault
	quiet, behind int  // silent ticks, and those that count towards dropAfter
}

func (s *socket) stirLocked() {
	if s.stirred = true; !s.busy && s.err == nil {
		s.busy = true
		s.timer.Reset(tickInterval)
	}
}

func (s *socket) tick() {
	s.mu.Lock()
	defer s.unlock()
	now := s.stack.now()
	if s.closed && now-s.progress > linger {
		s.finishLocked(errClosed)
	}
	if s.direct != nil && !s.direct.reading {
		s.reclaimLocked()
	}
	s.judgeSilenceLocked(now)
	routine := now-s.probed >= probeInterval
	if routine {
		s.probed = now
		s.judgeLossLocked(now)
	}
	if s.err != nil {
		return
	}
	probe := routine || s.inDoubt || s.probeDue
	s.busy, s.stirred, s.probeDue = s.stirred, false, false
	for _, l := range s.links {
		if probe && !l.probing {
			l.probing, l.owesProbe = true, true
		}
		l.owesAck = l.owesAck || l.toldSeen != l.seen
		s.busy = s.busy || l.probing || l.unacked.Len() > 0 || l.rail.health.avoided(now)
		s.kickLocked(l, false)
	}
	if len(s.links) > 0 {
		s.electLocked()
	}
	s.publishLocked()
	if s.busy {
		s.timer.Reset(tickInterval)
		return
	}
	s.timer.Reset(idleInterval)
	s.order.ready.Shrink()
	for _, l := range s.links {
		if l.unacked.Shrink(); !l.flushing {
			l.scratch = nil
		}
	}
}

func (s *socket) judgeSilenceLocked(now time.Duration) {
	answered := false
	for _, l := range s.links {
		answered = answered || l.heard
	}
	s.inDoubt = false
	for _, l := range s.links {
		switch {
		case l.heard:
			if l.behind > 0 && !l.shared && l.rail.health.stalled(now) {
				l.rail.strike(now, "it keeps pausing while another rail does not")
			}
			l.heard, l.shared, l.quiet, l.behind = false, false, 0, 0
		case l.probing || l.unacked.Len() > 0:
			if l.quiet++; l.quiet > doubtAfter && answered {
				l.behind++
			} else if l.quiet > doubtAfter {
				l.shared = true
			}
		}
		if s.inDoubt = s.inDoubt || l.quiet >= doubtAfter; l.behind >= dropAfter {
			s.dropLocked(l, errors.New("it stopped answering, while another rail went on"))
		}
	}
}

// judgeLossLocked gives a strike to lossy links. It drops the lock to read their status.
func (s *socket) judgeLossLocked(now time.Duration) {
	links := s.links
	s.unlock()
	infos := make([]*stack.TCPInfo, len(links))
	for i, l := range links {
		infos[i] = l.plain.Status().TCP
	}
	s.mu.Lock()
	var sampled []*link
	least := 1.0
	for i, l := range links {
		if !l.dead && l.loss.sample(infos[i]) {
			sampled = append(sampled, l)
		}
		if !l.rail.spare {
			least = min(least, l.loss.share)
		}
	}
	for _, l := range sampled {
		if share := l.loss.share; share >= lossy && share >= timesLossier*least && !l.rail.health.avoided(now) {
			l.rail.strike(now, fmt.Sprintf("it loses %.1f%% of its packets", 100*share))
		}
	}
}
