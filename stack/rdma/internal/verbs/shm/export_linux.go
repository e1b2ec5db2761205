package shm

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
)

// maxExportBytes bounds what one end of a queue pair exports in all.
const maxExportBytes int64 = 4 << 30

// exports counts what the peer was given. It is the caller's alone.
type exports struct {
	count int
	bytes int64
}

// imports holds the peer's exports, each mapped once.
type imports struct {
	count atomic.Uint32 // of mapped; READ looks at that many without the lock
	reads atomic.Uint64

	mu        sync.Mutex // guards reading the control socket, and changes to the rest
	mapped    [verbs.MaxExports][]byte
	bytes     int64
	doorbells uint64
	dropped   [1]byte // takes a message that has been obeyed
}

func (q *queuePair) Export(n int) (*verbs.Region, error) {
	if err := q.usable(); err != nil {
		return nil, err
	}
	e, budget := &q.exports, &q.device.mappings
	if e.count == verbs.MaxExports || int64(n) > maxExportBytes-e.bytes {
		return nil, fmt.Errorf("shm: export %d bytes beside %d in %d regions: a connection may have %d bytes in %d",
			n, e.bytes, e.count, maxExportBytes, verbs.MaxExports)
	}
	if err := budget.takeExport(e.count); err != nil {
		return nil, fmt.Errorf("shm: %w", err)
	}
	mem, fd, err := createShared("export", n)
	if err != nil {
		budget.give(1)
		return nil, err
	}
	defer unix.Close(fd)
	free := func() error {
		budget.give(1)
		return unix.Munmap(mem)
	}
	if err := unix.Sendmsg(q.socket, []byte{exportMessage}, unix.UnixRights(fd), nil, sendFlags); err != nil {
		return nil, errors.Join(fmt.Errorf("shm: pass %d bytes to the peer: %w", n, err), free())
	}
	e.count++
	e.bytes += int64(n)
	return &verbs.Region{Mem: mem, RKey: uint32(e.count), Free: free}, nil
}

func (q *queuePair) importLocked(fd int) error {
	in, budget := &q.imports, &q.device.mappings
	count := int(in.count.Load())
	if count == verbs.MaxExports {
		return fmt.Errorf("the peer exported more than %d regions", count)
	}
	if err := budget.takeExport(count); err != nil {
		return err
	}
	mem, err := mapPeer(fd, 1, maxExportBytes-in.bytes)
	if err != nil {
		budget.give(1)
		return err
	}
	in.mapped[count] = mem
	in.bytes += int64(len(mem))
	in.count.Add(1)
	return nil
}

func (q *queuePair) unmapImports() (err error) {
	for _, mem := range q.imports.mapped[:q.imports.count.Load()] {
		err = errors.Join(err, unix.Munmap(mem))
		q.device.mappings.give(1)
	}
	return err
}

// read carries out a READ.
func (q *queuePair) read(r *verbs.Request) verbs.Status {
	dst, ok := memoryOf(r.Region, r.Off, r.Len)
	if !ok {
		return verbs.LocalProtection
	}
	// The peer sends an export before any record that names its key, so an unknown key
	// may be waiting in the socket.
	in := &q.imports
	for r.RKey > in.count.Load() && q.readControl() {
		q.device.alert(q) // that may have been a doorbell
	}
	if cause := verbs.Status(q.cause.Load()); cause != verbs.Success {
		return cause
	}
	if r.RKey == 0 || r.RKey > in.count.Load() {
		return verbs.RemoteAccess
	}
	src := in.mapped[r.RKey-1]
	if size := uint64(len(src)); r.RemoteAddr > size || uint64(len(dst)) > size-r.RemoteAddr {
		return verbs.RemoteAccess
	}
	copyPieces(dst, src[r.RemoteAddr:][:len(dst)])
	// A peer that has failed may have reused the memory under the copy.
	// The addition is a fence: it keeps the copy's loads before this one.
	in.reads.Add(1)
	if q.peer.failed.Load() != 0 {
		return verbs.RetryExceeded
	}
	return verbs.Success
}
