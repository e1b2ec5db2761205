package spin

import "time"

const (
	// roundWaits is how many waits are timed together.
	roundWaits = 8

	// dear is the length from which a spin is expensive enough to test whether it helps.
	dear = 5 * saved

	// A trial's term is the most rounds that it lasts before the usual pace is
	// measured again. Each trial that succeeds for its whole term makes the next one
	// longer.
	firstTerm, termGrowth, lastTerm = 16, 4, 1024

	// A failed trial is followed by a rest, measured in multiples of its last round.
	// Each failure makes the next rest longer.
	firstRest, restGrowth, lastRest = 64, 8, 512
	longestRest                     = 30 * time.Second
)

// A manner is a way to wait.
type manner uint8

const (
	usual   manner = iota // spin briefly, as the account allows
	sleepy                // do not spin
	patient               // spin for as long as the answers take
)

// A pace finds out whether another manner of waiting would be better than the usual
// one. The cost of a sleep varies a hundredfold between machines, so it experiments.
// It times rounds of roundWaits waits; shorter rounds mean faster traffic.
//
// If spins succeed but are long, it tries sleeping instead, and keeps to that unless
// the rate of waits falls by a sixth. The rate does not fall when messages arrive on
// their own schedule.
//
// If spins usually find nothing, it tries longer ones, and keeps to them while rounds
// are a quarter shorter. That happens when each message waits for the reply to the
// last.
type pace struct {
	manner manner
	reach  time.Duration // of a patient spin

	// This round.
	began, spun   time.Duration
	waits, caught int

	previous time.Duration // the length of the last usual round

	// displaced counts the usual spins in a row that lost their core for a whole
	// turn. Cores are short then, and long spins would make that worse.
	displaced int

	// The current trial. A round shorter than par adds to lead, and a longer one
	// subtracts. The trial fails when lead is negative.
	par, lead    time.Duration
	rounds, term int

	rest    int64 // the last pause, as a multiple
	resumes time.Duration
}

// wait notes the start of a wait. No spin may last longer than limit.
func (p *pace) wait(now, limit time.Duration) {
	if p.waits == roundWaits {
		if length := now - p.began; p.manner != usual {
			p.review(now, length)
		} else {
			if now >= p.resumes && p.previous > 0 {
				p.consider(length, limit)
			}
			p.previous = length
		}
		p.waits, p.caught, p.spun = 0, 0, 0
	}
	if p.waits == 0 {
		p.began = now
	}
	p.waits++
}

// found records a successful spin. On a shared core its time is not counted: another
// thread was using it, and sleeping would keep both on that core.
func (p *pace) found(after time.Duration, sharedCore bool) {
	p.displaced = 0
	if p.caught++; !sharedCore {
		p.spun += after
	}
}

// consider may start a trial after a usual round.
func (p *pace) consider(length, limit time.Duration) {
	// A pause in the traffic must not pass for its pace.
	length = min((length+p.previous)/2, 2*min(length, p.previous))
	each := length / roundWaits
	p.rounds, p.term, p.reach = 0, max(p.term, firstTerm), min(2*each, limit)
	switch mostly := 2*p.caught > roundWaits; {
	case mostly && p.spun > roundWaits*dear:
		p.manner, p.par, p.lead = sleepy, length*6/5, length
	case !mostly && p.reach > brief && each <= 2*limit && p.displaced < 2:
		p.manner, p.par, p.lead = patient, length*3/4, 0
	}
	if p.term > firstTerm { // the last trial held, so this one gets the benefit of the doubt
		p.lead = 2 * p.par
	}
}

// review follows each round of a trial.
func (p *pace) review(now, length time.Duration) {
	p.rounds++
	length = min(length, 2*p.par) // one stall is no verdict
	switch p.lead = min(p.lead+p.par-length, 2*p.par); {
	case p.lead < 0 && p.rounds > firstTerm: // the traffic has changed
		p.manner, p.term, p.previous = usual, firstTerm, 0
	case p.lead < 0:
		p.rest = min(max(restGrowth*p.rest, firstRest), lastRest)
		p.resumes = now + min(time.Duration(p.rest*int64(length)), longestRest)
		p.manner, p.term, p.previous = usual, firstTerm, 0
	case p.rounds == p.term:
		p.manner, p.term, p.previous, p.rest = usual, min(termGrowth*p.term, lastTerm), 0, 0
	}
}

// missed notes a usual spin that outlasted its time.
func (p *pace) missed(after time.Duration) {
	if p.displaced++; after <= turn {
		p.displaced = 0
	}
}
