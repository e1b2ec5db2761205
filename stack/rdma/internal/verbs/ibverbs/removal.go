//go:build linux && cgo

package ibverbs

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// A nodeWatch detects that a device's file has been removed. Drivers that cannot
// revoke an open device, such as Soft-RoCE, give no other sign: the removal just
// blocks until every user has closed the device.
type nodeWatch struct {
	changes *os.File
	node    int
}

// watchNode takes a descriptor of the device file, which must outlive the watch.
func watchNode(node int) (*nodeWatch, error) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil, err
	}
	// An open file's unlinking shows as a change of its link count.
	if _, err := unix.InotifyAddWatch(fd, fmt.Sprintf("/proc/self/fd/%d", node), unix.IN_ATTRIB); err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	return &nodeWatch{os.NewFile(uintptr(fd), "RDMA device changes"), node}, nil
}

// awaitRemoval returns true when the file is gone, and false after changes is closed.
func (w *nodeWatch) awaitRemoval() bool {
	for events := make([]byte, 16*unix.SizeofInotifyEvent); ; {
		var stat unix.Stat_t
		if unix.Fstat(w.node, &stat) == nil && stat.Nlink == 0 {
			return true
		}
		if _, err := w.changes.Read(events); err != nil {
			return false
		}
	}
}
