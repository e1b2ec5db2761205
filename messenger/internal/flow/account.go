package flow

// Memory is drawn in steps of drawStep, so that small messages seldom take the Budget's lock.
const drawStep = 256 << 10

// An Account is the memory that one Gate or Window has drawn from a Budget. Its methods
// take a "level": the total that the owner would then hold.
type Account struct {
	budget  *Budget
	holder  Holder
	pending *claim
	drawn   int
	lane    Lane
	depth   uint8

	// Guarded by the Budget's lock.
	epoch uint32 // the lane's, when drawn last rose from 0
	pass  *pass
}

// Account returns an empty Account.
func (b *Budget) Account(holder Holder, lane Lane) Account {
	return Account{budget: b, holder: holder, lane: lane}
}

func (a *Account) covered() int { return allowance + a.drawn }

// extend draws spare memory up to level, provided that there would be enough for whole
// too. It never waits.
func (a *Account) extend(level, whole int) bool {
	return a.extendWithin(level, whole, a.budget.limit-a.budget.limit/4)
}

// extendIfPlenty is extend for memory that may well go unused.
func (a *Account) extendIfPlenty(level int) bool {
	return a.extendWithin(level, level, a.budget.limit/4)
}

func (a *Account) extendWithin(level, whole int, ceiling int64) bool {
	n := level - a.covered()
	if n <= 0 {
		return true
	}
	if a.pending != nil || !a.budget.spare(a, n, whole-a.covered(), ceiling) {
		return false
	}
	a.drawn += n
	return true
}

// claim queues for memory up to level, to be granted once whole would fit. It reports
// whether that happened at once. If not, the Holder is told when to call collect.
func (a *Account) claim(level, whole int, resumes bool) bool {
	a.pending = &claim{account: a, drawn: a.drawn, step: level - a.covered(), need: int64(whole - a.covered()), resumes: resumes, depth: int(a.depth)}
	return a.budget.enter(a.pending) && a.collect()
}

// collect reports whether the pending claim was granted, and ends it if so.
func (a *Account) collect() bool {
	if !a.budget.poll(a.pending, false) {
		return false
	}
	a.drawn, a.pending = a.drawn+a.pending.step, nil
	return true
}

// withdraw ends the pending claim, if there is one.
func (a *Account) withdraw() {
	if a.pending != nil && a.budget.poll(a.pending, true) {
		a.drawn += a.pending.step
	}
	a.pending = nil
}

// setDepth takes effect at the next claim. A pending one is withdrawn for that, if the depth rises.
func (a *Account) setDepth(depth uint8) {
	if depth = min(depth, MostDepth); depth > a.depth {
		a.withdraw()
	}
	a.depth = depth
}

// trim returns the memory above level, if there is enough to justify taking the Budget's
// lock. While the Budget is mostly free it leaves that to the next Tick, so steady traffic
// never takes the lock.
func (a *Account) trim(level int) {
	if a.hasSurplus(level) {
		a.trimExactly(level)
	}
}

// yield returns the memory above level if other Conns are waiting. Otherwise the owner
// could reuse it for ever, and they would never get a turn.
func (a *Account) yield(level int) {
	if a.drawn > 0 && a.budget.waiting.Load() > 0 {
		a.trimExactly(level)
	}
}

func (a *Account) hasSurplus(level int) bool {
	return a.drawn > 0 && !a.budget.roomy.Load() && (level <= allowance || allowance+a.drawn-level >= 2*drawStep)
}

func (a *Account) trimExactly(level int) {
	if surplus := min(a.covered()-level, a.drawn); surplus > 0 && a.pending == nil {
		a.budget.give(a, surplus)
		a.drawn -= surplus
	}
}
