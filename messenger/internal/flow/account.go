package flow

// drawStep keeps the Budget's lock off the path of each small message.
const drawStep = 256 << 10

// An Account is what one Gate or Window has drawn from a Budget. Its methods
// take a level: all the memory that its owner would then hold.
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

// extend covers level with spare memory, if there would also be some for whole.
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

// claim covers level in its turn, once whole would fit. If it reports false,
// the Holder is told when to collect.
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

// trim gives back what level does not need, once that is worth the Budget's lock.
// While the Budget is roomy that can wait for a Tick, so steady traffic never takes the lock.
func (a *Account) trim(level int) {
	if a.hasSurplus(level) {
		a.trimExactly(level)
	}
}

// yield gives back what level does not need, if others wait. Otherwise its
// owner could use the same memory again and again, out of turn.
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
