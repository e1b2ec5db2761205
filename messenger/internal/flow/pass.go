package flow

import "github.com/asyncmsgr/msgr/internal/queue"

// MostDepth is the longest chain of handlers that passes can tell apart.
const MostDepth = 3

// A pass lets one message at a time exceed a full Budget. Pass 0 is for a message that is
// too large to fit, once all other holders are waiting too.
//
// The other passes prevent a deadlock between servers that forward to each other. Both can
// fill their Budgets with requests whose handlers wait on the other, and then neither
// could receive a forwarded request. So each Conn has a depth: 0, or one more than that of
// a Conn whose handler waits on it. Each depth has its own pass. The holder of a pass can
// wait only for greater depths, so the deepest always makes progress.
type pass struct {
	holder *Account
	line   queue.List[claim]
}

// offerPass gives c, which waits, the pass of its depth, or a place in line for it.
func (b *Budget) offerPass(s *share, c *claim) {
	a := c.account
	switch {
	case c.granted:
	case a.pass != nil:
		b.grant(s, c)
	case c.depth > 0:
		c.wants = &s.passes[c.depth]
		c.wants.line.Push(&c.inLine, c, 0)
		b.handOn(s, c.wants)
	}
}

func (b *Budget) returnPass(s *share, a *Account) {
	if p := a.pass; p != nil {
		a.pass, p.holder = nil, nil
		b.handOn(s, p)
	}
}

func (b *Budget) handOn(s *share, p *pass) {
	if c := p.line.First(); c != nil && p.holder == nil {
		b.grantWith(s, c, p)
	}
}

func (b *Budget) grantWith(s *share, c *claim, p *pass) {
	p.holder, c.account.pass = c.account, p
	b.grant(s, c)
}
