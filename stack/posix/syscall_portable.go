//go:build !linux || !(amd64 || arm64) || race

// The race detector needs these wrappers too: they tell it which memory the
// kernel touched, and that a write comes before the read that it feeds.

package posix

import "golang.org/x/sys/unix"

func receive(fd uintptr, p []byte) (int, error) { return unix.Read(int(fd), p) }

func send(fd uintptr, p []byte) (int, error) { return unix.Write(int(fd), p) }

// A vector gathers the pieces of one write.
type vector struct{ pieces [][]byte }

func (v *vector) add(p []byte) { v.pieces = append(v.pieces, p) }

// send writes the pieces and forgets them.
func (v *vector) send(fd uintptr, _ int) (int, error) {
	n, err := unix.Writev(int(fd), v.pieces)
	clear(v.pieces)
	v.pieces = v.pieces[:0]
	return n, err
}
