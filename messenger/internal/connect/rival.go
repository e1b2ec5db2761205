package connect

import (
	"context"
	"fmt"
	"time"

	"github.com/asyncmsgr/msgr/messenger/internal/clock"
	"github.com/asyncmsgr/msgr/messenger/internal/msgr2"
)

// A peer that does not answer a keepalive within probeTime is taken for dead.
const probeTime, probeStep = time.Second, 10 * time.Millisecond

// checkRival tells a restarted peer from a second process that claims the same address. It
// probes the existing session, and fails if the old process answers.
func (in *incoming) checkRival(ctx context.Context, id *msgr2.Ident) error {
	in.mu.Lock()
	s := in.index.between(id.Target, id.Addr)
	// Ceph and the first release do not say which run they are; another entity is refused anyway.
	if s == nil || s.run == 0 || in.shaken.PeerRun == 0 || s.run == in.shaken.PeerRun || s.checkDialerLocked(in.shaken) != nil {
		in.mu.Unlock()
		return nil
	}
	rival, from := s.endpoint, s.remote
	in.mu.Unlock()

	before := rival.Status()
	rival.Probe()
	for waited := time.Duration(0); waited < min(probeTime, in.HandshakeTimeout/2); waited += probeStep {
		switch now := rival.Status(); {
		case now.Ended || !now.Linked:
			return nil
		case now.Answers > before.Answers:
			return fmt.Errorf("%w, %v: the one at %v has it and is alive; %s", ErrAddressTaken, id.Addr.AddrPort, from, giveEachAnAddress)
		}
		if err := clock.Sleep(ctx, probeStep, nil); err != nil {
			return err
		}
	}
	return nil
}
