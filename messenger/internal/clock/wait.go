package clock

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// Sleep waits for d, or until ctx ends or wake is ready. It returns the cause of ctx.
func Sleep(ctx context.Context, d time.Duration, wake <-chan struct{}) error {
	if d > 0 {
		timer := time.NewTimer(d)
		defer timer.Stop()
		select {
		case <-timer.C:
		case <-wake:
		case <-ctx.Done():
		}
	}
	return context.Cause(ctx)
}

// ContextError is ctx.Err with the cause, if there is one besides.
func ContextError(ctx context.Context) error {
	err := ctx.Err()
	if err == nil {
		return nil
	}
	if cause := context.Cause(ctx); !errors.Is(cause, err) {
		return fmt.Errorf("%w: %w", err, cause)
	}
	return context.Cause(ctx)
}
