package party

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"sync"

	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/stack"
)

// The values of Message.Type.
const (
	typeNote    = iota + 1 // numbered from 0 with no gap
	typeRequest            // answered at once
	typeHold               // keeps the Handler until the Conn ends
	typeReply
)

// MaxPart is the most bytes in a Front or a Data.
const MaxPart = 4 << 20

// offsets is how many different places a part may begin at. It is prime.
const offsets = 65521

// noise is the same in every process, so a receiver knows what each byte should be.
var noise = sync.OnceValue(func() []byte {
	b := make([]byte, MaxPart+offsets)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b) // never fails
	return b
})

// A Size is the lengths of a message's parts.
type Size struct{ Front, Data uint32 }

// An Exchange is the size of a message, and of its reply if it is a Call.
type Exchange struct{ Size, Reply Size }

// A label travels in Middle, and says what the other parts hold.
type label struct {
	Number uint64
	Exchange
}

func (l label) parts(kind uint16) (front, data []byte) {
	at := l.Number*101 + uint64(kind)*7
	return noise()[at%offsets:][:l.Size.Front], noise()[(at+1)%offsets:][:l.Size.Data]
}

func (l label) message(kind uint16) *messenger.Message {
	front, data := l.parts(kind)
	middle, _ := binary.Append(nil, binary.LittleEndian, l) // a label has a fixed size
	return &messenger.Message{Type: kind, Front: front, Middle: middle, Data: stack.Buffers{stack.Borrow(data)}}
}

func (l label) reply() label { return label{l.Number, Exchange{Size: l.Reply}} }

// verify returns m's label, and an error unless every byte is as that says.
func verify(m *messenger.Message) (l label, err error) {
	if _, err := binary.Decode(m.Middle, binary.LittleEndian, &l); err != nil {
		return l, fmt.Errorf("a label of %d bytes: %w", len(m.Middle), err)
	}
	front, data := l.parts(m.Type)
	same := bytes.Equal(m.Front, front)
	for _, piece := range m.Data {
		var found bool
		data, found = bytes.CutPrefix(data, piece.Bytes())
		same = same && found
	}
	if !same || len(data) > 0 {
		return l, fmt.Errorf("message %+v of type %d has the wrong bytes: %d in Front, %d in Data", l, m.Type, len(m.Front), m.Data.Len())
	}
	return l, nil
}

// Hold returns a request that is never answered. It keeps the peer's Handler until the Conn ends.
func Hold() *messenger.Message { return label{}.message(typeHold) }
