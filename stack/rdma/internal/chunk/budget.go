package chunk

import (
	"errors"
	"sync"
)

// ErrNoRoom means that optional memory is not available now. The caller takes a slower path.
var ErrNoRoom = errors.New("no room")

// optionalEighths is how many eighths of the memlock limit may be used for memory that
// only improves speed. The rest is reserved for new connections.
const optionalEighths = 5

// passingBytes is the part of that share left free for what handshakes pin briefly.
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

// charge reports whether n more bytes may be registered, and if so counts them. It
// never refuses memory that a connection needs: the device's own error explains more.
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
