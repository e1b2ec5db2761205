package messenger

// NewWithoutWindows returns a Messenger that is to its peers as the first release is.
func NewWithoutWindows(options Options) (*Messenger, error) { return newMessenger(options, false) }

// ErrMessengerClosed is why a Conn ends at its own Messenger's Close.
var ErrMessengerClosed = errMessengerClosed

// ReadingIsVacant reports whether c's next Call would read its own reply.
func ReadingIsVacant(c *Conn) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.link.Vacant
}

// WorkerOf returns c's worker.
func WorkerOf(c *Conn) any { return c.worker }
