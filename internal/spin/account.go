package spin

import "time"

const (
	// saved is about what a spin that finds something saves over a sleep.
	saved = 10 * time.Microsecond

	// reserve is how many fruitless spins in a row a full account can bear.
	reserve = 8

	firstPause   = time.Millisecond
	longestPause = time.Second

	// pausePerLoss keeps what trials waste to about 1/256 of the time.
	pausePerLoss = 256
)

// An account weighs the time that spinning saves against the time that it wastes. When
// the balance goes negative, spinning stops for a pause and is then tried again. Each
// failure lengthens the pause, and a full balance resets it.
type account struct {
	balance, full time.Duration
	pause         time.Duration
	opens         time.Duration
}

func newAccount(limit time.Duration) account {
	return account{balance: reserve * limit, full: reserve * limit}
}

func (a *account) open(now time.Duration) bool { return now >= a.opens }

func (a *account) gain() {
	if a.balance += saved; a.balance >= a.full {
		a.balance, a.pause = a.full, 0
	}
}

func (a *account) lose(now, wasted time.Duration) {
	if a.balance -= wasted; a.balance >= 0 {
		return
	}
	a.pause = min(max(4*a.pause, firstPause), pausePerLoss*wasted, longestPause)
	a.balance, a.opens = 0, now+a.pause
}
