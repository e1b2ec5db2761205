//go:build linux

package soak

import (
	"syscall"
	"time"
)

// A fault is over when its function returns. Only those that begin an outage may fail a call.
type fault struct {
	name   string
	inject func(*chain)
}

var faults = []fault{
	{"kill", (*chain).kill},
	{"drain", func(c *chain) { c.drain(c.random.IntN(len(tiers))) }},
	{"short freeze", (*chain).shortFreeze},
	{"long freeze", (*chain).longFreeze},
	{"rail down", func(c *chain) { c.cutRail((*host).takeDown) }},
	{"rail drops", func(c *chain) { c.cutRail((*host).drop) }},
	{"partition", (*chain).partition},
	{"key rotation", (*chain).rotateKeys},
	{"certificate rotation", (*chain).rotateCertificates},
}

func (c *chain) pauseBetween(least, most time.Duration) { c.pause(between(c.random, least, most)) }

// outlastKeepalive ends on either side of the 12 s after which a silent peer is dropped.
func (c *chain) outlastKeepalive() { c.pauseBetween(10*time.Second, 18*time.Second) }

func (c *chain) anyServer() string { return replicas(c.random.IntN(len(tiers)))[c.random.IntN(2)] }

// outage lets calls fail during inject, and until the chain has recovered from it.
func (c *chain) outage(victim string, inject func()) {
	c.ledger.beginOutage(now(), victim)
	inject()
	c.awaitRecovery()
	c.ledger.endOutage(now())
}

func (c *chain) restart(name string, sig syscall.Signal) {
	c.logf("  %s is %v", name, sig)
	c.stop(name, sig)
	c.pauseBetween(0, 2*time.Second)
	c.start(name)
}

func (c *chain) kill() {
	name := mortal(c.random.IntN(len(tiers)))
	c.outage(name, func() { c.restart(name, syscall.SIGKILL) })
}

func (c *chain) drain(tier int) {
	c.restart(mortal(tier), syscall.SIGTERM)
	c.awaitTraffic()
}

func (c *chain) freeze(name string, wait func()) {
	c.logf("  %s is frozen", name)
	c.signal(name, syscall.SIGSTOP)
	wait()
	c.signal(name, syscall.SIGCONT)
}

// shortFreeze ends well before a peer may be dropped, so it only delays calls.
func (c *chain) shortFreeze() {
	c.freeze(c.anyServer(), func() { c.pauseBetween(500*time.Millisecond, 3*time.Second) })
}

func (c *chain) longFreeze() {
	name := c.anyServer()
	c.outage(name, func() {
		c.freeze(name, func() {
			c.outlastKeepalive()
			for _, other := range processNames {
				if other != name {
					c.why(other) // it must answer while its traffic is stuck
				}
			}
		})
	})
}

// cutRail requires traffic to go on during the cut. Sometimes a middle restarts
// meanwhile, so that the fronts may have to dial it by the other rail.
func (c *chain) cutRail(cut func(*host, int) func()) {
	side, rail := c.random.IntN(2), c.random.IntN(2)
	c.logf("  rail %d is cut at host %d", rail, side)
	mend := cut(c.network[side], rail)
	c.awaitFinding(loadName, isRailDown)
	c.awaitTraffic()
	if c.random.IntN(3) == 0 {
		c.drain(middle)
	}
	c.pauseBetween(0, 5*time.Second)
	mend()
}

func (c *chain) partition() {
	c.outage("", func() {
		side, rail := c.network[c.random.IntN(2)], c.random.IntN(2)
		mendOne, mendOther := side.takeDown(rail), side.drop(1-rail)
		c.outlastKeepalive()
		mendOne()
		mendOther()
	})
}
