package messenger

// NewWithoutWindows returns a Messenger that is to its peers as the first release is.
func NewWithoutWindows(options Options) (*Messenger, error) { return newMessenger(options, false) }

// ErrMessengerClosed is why a Conn ends at its own Messenger's Close.
var ErrMessengerClosed = errMessengerClosed
