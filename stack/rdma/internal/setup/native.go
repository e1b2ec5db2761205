package setup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"

	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/wire"
)

// maxProposals bounds the providers that a dialer may propose on one connection.
const maxProposals = 4

// A mismatch is the failure of one provider at one end. The handshake continues with
// the next provider.
type mismatch struct {
	provider, end string
	cause         error
}

func (m *mismatch) Error() string { return fmt.Sprintf("%s at the %s: %v", m.provider, m.end, m.cause) }
func (m *mismatch) Unwrap() error { return m.cause }

// unreachable is a listener's error text that matches [verbs.ErrUnreachable].
type unreachable string

func (u unreachable) Error() string      { return string(u) }
func (unreachable) Is(target error) bool { return target == verbs.ErrUnreachable }

func (h *handshake) ownMismatch(provider string, cause error) error {
	if h.dialer {
		return &mismatch{provider, "dialer", cause}
	}
	return &mismatch{provider, "listener", cause}
}

// refuse tells the peer why this end cannot go on with a provider.
func (h *handshake) refuse(provider string, cause error) error {
	step := wire.StepRefuse
	if h.remembers && errors.Is(cause, verbs.ErrUnreachable) {
		step = wire.StepDeadPath
	}
	if err := (wire.Message{Step: step, Body: []byte(cause.Error())}).Send(h.control); err != nil {
		return err
	}
	return h.ownMismatch(provider, cause)
}

// expect reads the given step, or the peer's refusal.
func (h *handshake) expect(step wire.Step, provider string) ([]byte, error) {
	m, err := wire.ReadMessage(h.control)
	switch {
	case errors.Is(err, io.EOF):
		return nil, errors.New("the peer hung up during the handshake")
	case err != nil:
		return nil, err
	case m.Step == step:
		return m.Body, nil
	case m.Step == wire.StepDeadPath && h.dialer:
		return nil, &mismatch{provider, "listener", unreachable(wire.Text(m.Body))}
	case m.Step != wire.StepRefuse:
		return nil, fmt.Errorf("malformed handshake: a message of type %d where %d was due", m.Step, step)
	case h.dialer:
		return nil, &mismatch{provider, "listener", errors.New(wire.Text(m.Body))}
	default:
		return nil, &mismatch{provider, "dialer", errors.New(wire.Text(m.Body))}
	}
}

// passOver records err and returns true if it is a mismatch, after which the next
// provider can be tried.
func (h *handshake) passOver(err error) bool {
	_, ok := errors.AsType[*mismatch](err)
	if ok {
		h.passed = append(h.passed, err)
	}
	return ok
}

// dialNative runs the dialer's side after the greetings. Dead paths are remembered
// only if the dial succeeds by other means, so a cached failure never causes two dials
// in a row to fail.
func (h *handshake) dialNative() (stack.Socket, error) {
	found := map[pathKey]error{}
	s, err := h.proposeEach(found)
	for _, p := range h.Providers {
		if key := h.pathKey(p); err != nil {
			h.dead.forget(key)
		} else if found[key] != nil {
			h.dead.remember(key, found[key])
		}
	}
	return s, err
}

func (h *handshake) pathKey(provider string) pathKey {
	host, _, _ := net.SplitHostPort(h.control.LocalAddr().String())
	return pathKey{provider, host, h.control.RemoteAddr().String()}
}

// proposeEach proposes each provider in turn, and then TCP. It notes in found the paths that were dead.
func (h *handshake) proposeEach(found map[pathKey]error) (stack.Socket, error) {
	for _, p := range h.Providers {
		if h.passOver(h.dead.recall(h.pathKey(p))) {
			continue
		}
		s, err := h.NewEnd(h.control, p, h.Window)
		if err != nil {
			h.passOver(h.ownMismatch(p, err))
			continue
		}
		if err = h.propose(s, p); err == nil {
			return s, nil
		}
		s.Abandon()
		if !h.passOver(err) {
			return nil, err
		}
		if errors.Is(err, verbs.ErrUnreachable) {
			found[h.pathKey(p)] = err
		}
	}
	reasons := []byte(h.passed.Error())
	if !h.Fallback {
		_ = wire.Message{Step: wire.StepRefuse, Body: reasons}.Send(h.control) // only for the listener's log
		return nil, fmt.Errorf("%w; to use TCP instead, set ms_async_rdma_fallback=true at both ends", h.passed)
	}
	if err := (wire.Message{Step: wire.StepUseTCP, Body: reasons}).Send(h.control); err != nil {
		return nil, err
	}
	if _, err := h.expect(wire.StepReady, "tcp"); err != nil {
		return nil, append(h.passed, err)
	}
	return FallBack(h.control, nil, h.passed.Error()), nil
}

func (h *handshake) propose(s End, provider string) error {
	if err := s.Hello().Message().Send(h.control); err != nil {
		return err
	}
	body, err := h.expect(wire.StepHello, provider)
	if err != nil {
		return err
	}
	answer, err := wire.ParseHello(body)
	if err != nil {
		return err
	}
	if answer.Version != wire.Version || answer.Provider != provider {
		return fmt.Errorf("malformed handshake: version %d on %s in answer to version %d on %s",
			answer.Version, answer.Provider, wire.Version, provider)
	}
	if err := s.Connect(answer, true); err != nil {
		return h.refuse(provider, err)
	}
	if err := h.ask(provider, s.Established); err != nil || !s.Hello().Proof {
		return err
	}
	// The proof must come after both Ready messages: siw misses data that arrives
	// before its listener has finished accepting.
	if err := h.ask(provider, s.SendProof); err != nil {
		return err
	}
	return h.report(provider, s.CheckProof)
}

// A step waits for the fabric.
type step = func(context.Context) error

// ask runs steps, reports the result to the peer, and waits for the peer's report.
func (h *handshake) ask(provider string, steps ...step) error {
	if err := h.report(provider, steps...); err != nil {
		return err
	}
	_, err := h.expect(wire.StepReady, provider)
	return err
}

// take runs steps until one fails.
func (h *handshake) take(steps ...step) error {
	for _, s := range steps {
		ctx, cancel := h.Patiently(h.ctx)
		err := s(ctx)
		if cancel(); err != nil {
			return err
		}
	}
	return nil
}

// report runs steps, and sends the peer Ready or a refusal.
func (h *handshake) report(provider string, steps ...step) error {
	if err := h.take(steps...); err != nil {
		return h.refuse(provider, err)
	}
	return wire.Message{Step: wire.StepReady}.Send(h.control)
}

// acceptNative follows the dialer's greeting.
func (h *handshake) acceptNative() (stack.Socket, error) {
	if _, err := io.WriteString(h.control, wire.ListenerGreeting); err != nil {
		return nil, err
	}
	for range maxProposals {
		m, err := wire.ReadMessage(h.control)
		if err != nil {
			return nil, append(slices.Clip(h.passed), fmt.Errorf("await the dialer's proposal: %w", err))
		}
		switch m.Step {
		case wire.StepHello:
			s, err := h.answer(m.Body)
			if err == nil {
				return s, nil
			}
			if !h.passOver(err) {
				return nil, err
			}
		case wire.StepUseTCP:
			if !h.Fallback {
				return nil, Failures{errors.New(wire.Text(m.Body)), h.refuse("tcp", errors.New("ms_async_rdma_fallback is false"))}
			}
			return FallBack(h.control, nil, wire.Text(m.Body)), wire.Message{Step: wire.StepReady}.Send(h.control)
		case wire.StepRefuse:
			return nil, fmt.Errorf("the dialer gave up: %s", wire.Text(m.Body))
		default:
			return nil, fmt.Errorf("malformed handshake: a message of type %d where a proposal was due", m.Step)
		}
	}
	return nil, h.passed
}

func (h *handshake) answer(body []byte) (End, error) {
	proposal, err := wire.ParseHello(body)
	if err != nil {
		return nil, err
	}
	h.remembers = proposal.Proof
	s, err := h.NewEnd(h.control, proposal.Provider, min(proposal.Window, h.Window))
	if err != nil {
		return nil, h.refuse(proposal.Provider, err)
	}
	if err := h.confirm(s, proposal); err != nil {
		s.Abandon()
		return nil, err
	}
	return s, nil
}

func (h *handshake) confirm(s End, proposal wire.Hello) error {
	if err := s.Connect(proposal, false); err != nil {
		return h.refuse(proposal.Provider, err)
	}
	if err := s.Hello().Message().Send(h.control); err != nil {
		return err
	}
	unanswered := h.take(s.Answer) // reported later, since the dialer speaks next
	if _, err := h.expect(wire.StepReady, proposal.Provider); err != nil {
		return err
	}
	if unanswered != nil {
		return h.refuse(proposal.Provider, unanswered)
	}
	if !s.Hello().Proof {
		return h.report(proposal.Provider, s.Established)
	}
	if err := h.ask(proposal.Provider, s.Established); err != nil {
		return err
	}
	return h.ask(proposal.Provider, s.CheckProof, s.SendProof)
}
