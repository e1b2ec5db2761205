package setup

import (
	"fmt"
	"maps"
	"sync"
	"time"
)

const (
	// deadFor is how long a dialer passes over a path that carried nothing.
	deadFor = time.Minute

	// maxDeadPaths bounds the paths that are remembered. Further ones are tried each time.
	maxDeadPaths = 4096
)

// A pathKey is one provider's way from a local host to a listener.
type pathKey struct{ provider, from, to string }

type deadPath struct {
	cause error
	found time.Time
}

// deadPaths spares later connections the seconds that it takes to find a path dead.
// The zero value is ready, and safe for concurrent use.
type deadPaths struct {
	mu    sync.Mutex
	paths map[pathKey]deadPath
}

// recall returns why a path is dead, or nil if it is worth a try.
func (d *deadPaths) recall(key pathKey) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	p, ok := d.paths[key]
	if !ok || time.Since(p.found) >= deadFor {
		return nil
	}
	return fmt.Errorf("%w (found %v ago, and tried again after %v)", p.cause, time.Since(p.found).Round(time.Second), deadFor)
}

func (d *deadPaths) remember(key pathKey, cause error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.paths == nil {
		d.paths = map[pathKey]deadPath{}
	}
	if len(d.paths) == maxDeadPaths {
		maps.DeleteFunc(d.paths, func(_ pathKey, p deadPath) bool { return time.Since(p.found) >= deadFor })
	}
	if len(d.paths) < maxDeadPaths {
		d.paths[key] = deadPath{cause, time.Now()}
	}
}

func (d *deadPaths) forget(key pathKey) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.paths, key)
}
