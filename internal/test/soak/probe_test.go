//go:build linux

package soak

import (
	"context"
	"fmt"
	"slices"

	"github.com/asyncmsgr/msgr/admin"
	"github.com/asyncmsgr/msgr/internal/test/testenv"
	"github.com/asyncmsgr/msgr/stack"
)

// ask runs a command on the admin socket of a service.
func (c *chain) ask(name, command string, result any) error {
	ctx, cancel := context.WithTimeout(c.ctx, testenv.Patience)
	defer cancel()
	if err := (admin.Client{Path: c.folder.file(name + ".asok")}).Call(ctx, command, nil, result); err != nil {
		return fmt.Errorf("%s: %s: %w", name, command, err)
	}
	return nil
}

func (c *chain) checkReady(name string) error {
	var dump struct{ Listeners []string }
	err := c.ask(name, "messenger dump", &dump)
	if err == nil && name != loadName && len(dump.Listeners) == 0 {
		return fmt.Errorf("%s does not listen", name)
	}
	return err
}

// why returns what `msgrctl why` would show.
func (c *chain) why(name string) []stack.Finding {
	var answer struct{ Findings []stack.Finding }
	c.must(c.ask(name, "messenger diagnose", &answer))
	return answer.Findings
}

// counters are the few that the test reads, of any section.
type counters struct {
	OpenCalls      int `json:"open_calls"`
	Retained       int `json:"msgr_retained_messages"`
	ChecksumErrors int `json:"msgr_checksum_errors"`
	ProtocolErrors int `json:"msgr_protocol_errors"`
	EncryptedBytes int `json:"msgr_recv_encrypted_bytes"`
	ShmConnections int `json:"connections_shm"`
	ChunksHeld     int `json:"inqueue_rx_chunks"`
	RailBytes      int `json:"received_bytes"`
	RailUp         int `json:"sockets_up"`
	RailAvoided    int `json:"sockets_avoiding"`
}

// perfDump returns the sums over all sections.
func (c *chain) perfDump(name string) (sum counters) {
	var sections map[string]counters
	c.must(c.ask(name, "perf dump", &sections))
	for _, s := range sections {
		sum.OpenCalls += s.OpenCalls
		sum.Retained += s.Retained
		sum.ChecksumErrors += s.ChecksumErrors
		sum.ProtocolErrors += s.ProtocolErrors
		sum.EncryptedBytes += s.EncryptedBytes
		sum.ShmConnections += s.ShmConnections
		sum.ChunksHeld += s.ChunksHeld
	}
	return sum
}

// checkRails returns an error unless each of a service's connections has both rails.
func (c *chain) checkRails(name string) error {
	var dump struct {
		Rails []struct{ Counters counters } `json:"AsyncMessenger::Rail"`
	}
	c.must(c.ask(name, "counter dump", &dump))
	want := 2
	if tierOf(name) == front {
		want = 3 // the load, and two middles
	}
	lacking := len(dump.Rails) != 2
	for _, rail := range dump.Rails {
		lacking = lacking || rail.Counters.RailUp+rail.Counters.RailAvoided != want || rail.Counters.RailBytes == 0
	}
	if lacking {
		return fmt.Errorf("%s has the rails %+v, want two that have carried data, with %d sockets each", name, dump.Rails, want)
	}
	return nil
}

// checkHealth returns an error unless a service uses its features, and reports no trouble.
func (c *chain) checkHealth(name string) error {
	// A rail that has failed often is avoided for up to a minute after it is back.
	if stalls := slices.DeleteFunc(c.why(name), isRailDown); len(stalls) > 0 {
		return fmt.Errorf("%s reports %+v", name, stalls)
	}
	switch sum := c.perfDump(name); {
	case sum.ChecksumErrors+sum.ProtocolErrors > 0:
		return fmt.Errorf("%s has had damaged frames: %+v", name, sum)
	case sum.EncryptedBytes == 0 && name != mortal(back):
		return fmt.Errorf("%s does not use secure mode", name)
	case slices.Contains(tlsNames, name):
		return c.checkRails(name)
	case sum.ShmConnections == 0:
		return fmt.Errorf("%s does not use shared memory", name)
	}
	return nil
}

func isRailDown(f stack.Finding) bool { return f.Cause == stack.RailDown }

func (c *chain) awaitTraffic() {
	since := now()
	c.await("traffic on every hop", func() error { return c.ledger.flowsSince(since) })
}

func (c *chain) awaitRecovery() {
	c.awaitTraffic()
	for _, name := range serviceNames {
		c.await("recovery", func() error { return c.checkHealth(name) })
	}
}

// awaitFinding waits until a service's `why` has noticed a fault.
func (c *chain) awaitFinding(name string, match func(stack.Finding) bool) {
	c.await(name+" to report the fault", func() error {
		if findings := c.why(name); !slices.ContainsFunc(findings, match) {
			return fmt.Errorf("it reports %+v", findings)
		}
		return nil
	})
}

// awaitIdle waits until no service has a call open, or holds a message.
func (c *chain) awaitIdle() {
	for _, name := range serviceNames {
		c.await(name+" to be idle", func() error {
			if sum := c.perfDump(name); sum.OpenCalls != 0 || sum.Retained != 0 || sum.ChunksHeld != 0 {
				return fmt.Errorf("it has %+v", sum)
			}
			return nil
		})
	}
}

func (c *chain) usage(name string) (u usage) {
	c.must(c.ask(name, usageCommand.Prefix, &u))
	return u
}
