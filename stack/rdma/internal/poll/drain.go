package poll

// drainBatches bounds a drain, should other sockets keep the queue from emptying.
const drainBatches = 1 << 14

// Drain returns once all that was in the completion queue has been dispatched.
func (d *Dispatcher) Drain() {
	done := make(chan struct{})
	d.mu.Lock()
	d.drains = append(d.drains, done)
	d.draining.Store(true)
	d.mu.Unlock()
	d.device.Wake()
	d.kick()
	select {
	case <-done:
	case <-d.stopped:
	}
}

func (d *Dispatcher) serveDrains() {
	d.mu.Lock()
	drains := d.drains
	d.drains = nil
	d.draining.Store(false)
	d.mu.Unlock()
	for range drainBatches {
		if d.dispatch() < pollBatch {
			break
		}
	}
	for _, done := range drains {
		close(done)
	}
}
