package chunk

import (
	"errors"
	"sync"
)

// ErrNoRoom is a passing lack of memory that a connection can do without.
var ErrNoRoom = errors.New("no room")

// optionalEighths of a memlock limit may go to memory that only speeds things
// up. The rest is kept for new connections.
const optionalEighths = 5

// passingBytes of that share are left for what handshakes pin for a moment.
const passingBytes = 64 << 10

// A purpose says what memory is registered for.
type purpose uint8

const (
	toConnect purpose = iota // a connection cannot do without it
	toSpeedUp
	toExport // which also only speeds things up
	purposes
)

// A Budget counts what all the devices and workers of one provider have
// registered, since they share one memlock limit. The zero Budget is ready.
type Budget struct {
	mu    sync.Mutex // guards bytes
	bytes [purposes]int64
}

// charge reports whether n more bytes may be registered, and if so counts them.
// What a connection needs is left for the device to refuse, with its reason.
func (b *Budget) charge(n int, why purpose, pinnable int64, exportLimit int) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	after := b.bytes
	after[why] += int64(n)
	optional := after[toSpeedUp] + after[toExport]
	fits := pinnable == 0 || optional+passingBytes <= pinnable/8*optionalEighths && optional+after[toConnect] <= pinnable
	if why != toConnect && !fits || why == toExport && after[toExport] > int64(exportLimit) {
		return false
	}
	b.bytes = after
	return true
}

func (b *Budget) refund(n int, why purpose) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.bytes[why] -= int64(n)
}
