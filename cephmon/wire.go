package cephmon

import (
	"fmt"

	"github.com/asyncmsgr/msgr/internal/denc"
	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/stack"
)

// The types of message that pass between a monitor and its client.
const (
	typeMonMap     = 4
	typeSubscribe  = 15
	typeCommand    = 50
	typeCommandAck = 51
)

const defaultPriority = 127

// An FSID is the UUID of a cluster.
type FSID [16]byte

// String returns f in the usual UUID form.
func (f FSID) String() string {
	return fmt.Sprintf("%x-%x-%x-%x-%x", f[:4], f[4:6], f[6:8], f[8:10], f[10:])
}

// A Map is a monmap: the list of a cluster's monitors.
type Map struct {
	FSID     FSID
	Epoch    uint32    // increases with each change to the map
	Monitors []Monitor // sorted by name
}

// A Monitor is one entry of a Map.
type Monitor struct {
	Name  string
	Addrs []string // HOST:PORT; msgr2 only
}

// subscription asks for the present monmap and every later one.
func subscription() *messenger.Message {
	const maps, firstEpoch, flags, hostName = 1, 0, 0, ""
	b := denc.AppendString(denc.AppendU32(nil, maps), "monmap")
	b = denc.AppendString(append(denc.AppendU64(b, firstEpoch), flags), hostName)
	return &messenger.Message{Type: typeSubscribe, Version: 3, CompatVersion: 1, Priority: defaultPriority, Front: b}
}

// maxMapSize has room for over a thousand monitors, where a large cluster has seven.
const maxMapSize = 256 << 10

func decodeMap(front []byte) (Map, error) {
	if len(front) > maxMapSize {
		return Map{}, fmt.Errorf("a monmap of %d bytes, over the limit of %d KiB", len(front), maxMapSize>>10)
	}
	const oldestWithAddrVecs, newestKnown = 6, 10
	d, version := denc.NewDecoder(denc.NewDecoder(front).Blob()).Envelope(newestKnown)
	if version < oldestWithAddrVecs {
		d.Failf("version %d, which is from before msgr2", version)
	}
	var m Map
	copy(m.FSID[:], d.Bytes(len(m.FSID)))
	m.Epoch = d.U32()
	d.Time()      // changed
	d.Time()      // created
	d.Envelope(1) // persistent features
	d.Envelope(1) // optional features
	m.Monitors = denc.List(d, decodeMonitor)
	if d.Err() != nil {
		return Map{}, fmt.Errorf("unreadable monmap: %w", d.Err())
	}
	return m, nil
}

func decodeMonitor(d *denc.Decoder) Monitor {
	const newestKnown = 5
	m := Monitor{Name: d.Text()}
	entry, _ := d.Envelope(newestKnown)
	entry.Text() // the name again
	for _, a := range entry.AddrVec() {
		if a.Kind == denc.AddrV2 && a.AddrPort.IsValid() {
			m.Addrs = append(m.Addrs, a.AddrPort.String())
		}
	}
	return m
}

// paxosHeader starts a command and its answer. A client has nothing to put in it.
const paxosHeader = "\x00\x00\x00\x00\x00\x00\x00\x00\xff\xff\x00\x00\x00\x00\x00\x00\x00\x00"

func commandMessage(fsid FSID, command string, input []byte) *messenger.Message {
	return &messenger.Message{
		Type: typeCommand, Version: 1, CompatVersion: 1, Priority: defaultPriority,
		Front: denc.AppendList(append([]byte(paxosHeader), fsid[:]...), []string{command}, denc.AppendString),
		Data:  stack.Buffers{stack.Borrow(input)},
	}
}

func decodeReply(ack *messenger.Message) (Reply, error) {
	d := denc.NewDecoder(ack.Front)
	if ack.Type != typeCommandAck {
		d.Failf("a message of type %d", ack.Type)
	}
	d.Bytes(len(paxosHeader))
	result, status := d.I32(), d.Text()
	switch {
	case d.Err() != nil:
		return Reply{}, fmt.Errorf("cephmon: unreadable answer to a command: %w", d.Err())
	case result < 0:
		return Reply{}, &CommandError{Errno: -int(result), Status: status}
	}
	return Reply{Output: ack.Data.AppendTo(nil), Status: status}, nil
}
