//go:build !linux

package shm

import (
	"fmt"
	"runtime"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
)

// New fails: only Linux can seal shared memory.
func New() (verbs.Provider, error) {
	return nil, fmt.Errorf("shm: needs Linux, not %s: %w", runtime.GOOS, verbs.ErrNoDevice)
}
