package session

import "time"

// Backoff returns the pause before an attempt, counted from 0. The first has
// none. The rest double from initial to longest, and jitter, in [0, 1), takes
// off up to half, so that peers cut off together do not return together.
func Backoff(attempt int, initial, longest time.Duration, jitter float64) time.Duration {
	if attempt == 0 {
		return 0
	}
	pause := min(initial, longest)
	for ; attempt > 1 && pause < longest; attempt-- {
		pause = min(2*pause, longest)
	}
	return pause - time.Duration(jitter*float64(pause/2))
}
