package config

import (
	"cmp"
	"errors"
	"slices"
	"sync"
	"weak"

	"github.com/asyncmsgr/msgr/cephx"
	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/stack"
)

// Attach makes m part of the Service. It is for a second Messenger made from the same
// options, such as one for a proxy's onward calls. m gets the Service's current keyring
// and every one reloaded later. Its connections, findings, history and calls appear on the
// admin socket with the Service's own. "config set" does not change it. The caller still closes m.
func (s *Service) Attach(m *messenger.Messenger) error { return s.attached.add(m) }

// An attachedSet holds Messengers weakly, so that one which is closed and dropped leaves by itself.
type attachedSet struct {
	mu      sync.Mutex // guards the rest; held while keys are set, so that none gets a stale keyring
	members []weak.Pointer[messenger.Messenger]
	keyring *cephx.Keyring // the last that was reloaded
}

func (a *attachedSet) add(m *messenger.Messenger) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.keyring != nil {
		if err := m.SetKeyring(a.keyring); err != nil {
			return err
		}
	}
	a.members = slices.DeleteFunc(a.members, func(p weak.Pointer[messenger.Messenger]) bool { return p.Value() == nil || p.Value() == m })
	a.members = append(a.members, weak.Make(m))
	return nil
}

func (a *attachedSet) all() []*messenger.Messenger {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.allLocked()
}

func (a *attachedSet) allLocked() (all []*messenger.Messenger) {
	for _, p := range a.members {
		if m := p.Value(); m != nil {
			all = append(all, m)
		}
	}
	return all
}

func (a *attachedSet) setKeyring(keyring *cephx.Keyring) (err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.keyring = keyring
	for _, m := range a.allLocked() {
		err = errors.Join(err, m.SetKeyring(keyring))
	}
	return err
}

// diagnose reports only once what the Messengers share: the findings of the stack, the program and the process.
func (s *Service) diagnose() []stack.Finding {
	findings := s.Messenger.Diagnose()
	for _, m := range s.attached.all() {
		findings = append(findings, slices.DeleteFunc(m.Diagnose(), func(f stack.Finding) bool {
			return slices.ContainsFunc(findings, func(known stack.Finding) bool { return known.Cause == f.Cause && known.Peer == f.Peer })
		})...)
	}
	return findings
}

func (s *Service) dump() messenger.Dump {
	dump := s.Messenger.Dump()
	for _, m := range s.attached.all() {
		dump.Conns = append(dump.Conns, m.Dump().Conns...)
	}
	return dump
}

func (s *Service) history() []messenger.Incident {
	all := s.Messenger.History()
	for _, m := range s.attached.all() {
		all = append(all, m.History()...)
	}
	slices.SortStableFunc(all, func(a, b messenger.Incident) int { return a.Time.Compare(b.Time) })
	return all
}

func (s *Service) opsInFlight() ([]messenger.Op, int) {
	all, total := s.Messenger.OpsInFlight()
	for _, m := range s.attached.all() {
		ops, count := m.OpsInFlight()
		all, total = append(all, ops...), total+count
	}
	return longestFirst(all), total
}

func (s *Service) historicOps() []messenger.Op {
	all := s.Messenger.HistoricOps()
	for _, m := range s.attached.all() {
		all = append(all, m.HistoricOps()...)
	}
	return longestFirst(all)
}

func longestFirst(ops []messenger.Op) []messenger.Op {
	slices.SortStableFunc(ops, func(a, b messenger.Op) int { return cmp.Compare(b.Duration, a.Duration) })
	return ops
}
