package peer

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"net"
	"slices"
	"time"
)

// A netConn has a length prefix and no allocation, and batches its writes.
type netConn struct {
	net.Conn
	r        *bufio.Reader
	w        *bufio.Writer
	outgoing []byte
	incoming []byte

	// With a table, each frame ends in a CRC-32C, which is summed in pieces that are still in the cache.
	table        *crc32.Table
	ours, theirs [crc32.Size]byte
}

const netBuffer, prefixSize, summedPiece = 64 << 10, 4, 256 << 10

func newNetConn(c net.Conn, outgoing, incoming int, table *crc32.Table) *netConn {
	return &netConn{
		Conn: c, r: bufio.NewReaderSize(c, netBuffer), w: bufio.NewWriterSize(c, netBuffer),
		outgoing: append(binary.BigEndian.AppendUint32(nil, uint32(outgoing)), payload(outgoing)...),
		incoming: make([]byte, incoming), table: table,
	}
}

func (c *netConn) send(more bool) error {
	if err := c.write(); err != nil || more {
		return err
	}
	return c.w.Flush()
}

func (c *netConn) write() (err error) {
	if c.table == nil {
		_, err = c.w.Write(c.outgoing)
		return err
	}
	var sum uint32
	_, _ = c.w.Write(c.outgoing[:prefixSize]) // a Writer keeps its first error
	for piece := range slices.Chunk(c.outgoing[prefixSize:], summedPiece) {
		sum = crc32.Update(sum, c.table, piece)
		_, _ = c.w.Write(piece)
	}
	_, err = c.w.Write(binary.BigEndian.AppendUint32(c.ours[:0], sum))
	return err
}

func (c *netConn) recv() (int, error) {
	prefix, err := c.r.Peek(prefixSize)
	if err != nil {
		return 0, err
	}
	n := int(binary.BigEndian.Uint32(prefix))
	if n > len(c.incoming) {
		return 0, fmt.Errorf("a frame of %d bytes, want at most %d", n, len(c.incoming))
	}
	_, _ = c.r.Discard(prefixSize) // they are buffered
	if c.table == nil {
		return io.ReadFull(c.r, c.incoming[:n])
	}
	var sum uint32
	for piece := range slices.Chunk(c.incoming[:n], summedPiece) {
		if _, err := io.ReadFull(c.r, piece); err != nil {
			return 0, err
		}
		sum = crc32.Update(sum, c.table, piece)
	}
	if _, err = io.ReadFull(c.r, c.theirs[:]); err == nil && binary.BigEndian.Uint32(c.theirs[:]) != sum {
		err = errors.New("wrong checksum")
	}
	return n, err
}

// hasFrame reports whether recv would return without waiting.
func (c *netConn) hasFrame() bool { return c.r.Buffered() >= prefixSize+len(c.incoming) }

func serveNet(s Shape, table *crc32.Table) (string, error) {
	listener, err := net.Listen("tcp", anyLoopbackPort)
	if err != nil {
		return "", err
	}
	go func() {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		defer conn.Close()
		for c := newNetConn(conn, s.Reply, s.Size, table); ; {
			if _, err := c.recv(); err != nil || c.send(c.hasFrame()) != nil {
				return
			}
		}
	}()
	return listener.Addr().String(), nil
}

func driveNet(addr string, l *loop, table *crc32.Table) error {
	conn, err := net.Dial("tcp", addr)
	if err != nil {
		return err
	}
	defer conn.Close()
	c := newNetConn(conn, l.Size, l.Reply, table)
	return l.pipeline(c.send, c.recv)
}

// driveNetInline sends from the goroutine that reads. No general transport can,
// for it deadlocks once a window outgrows the kernel's buffers; it shows the floor.
func driveNetInline(addr string, l *loop) error {
	conn, err := net.Dial("tcp", addr)
	if err != nil {
		return err
	}
	defer conn.Close()
	c, sent, requests, replies := newNetConn(conn, l.Size, l.Reply, nil), make([]time.Duration, l.Depth), 0, 0
	return l.receive(func(now time.Duration) (int, time.Duration, error) {
		for requests < replies+l.Depth {
			sent[requests%l.Depth] = now
			if requests++; c.send(requests < replies+l.Depth || c.hasFrame()) != nil {
				break // the stream is broken, which recv reports
			}
		}
		n, err := c.recv()
		replies++
		return n, sent[(replies-1)%l.Depth], err
	})
}
