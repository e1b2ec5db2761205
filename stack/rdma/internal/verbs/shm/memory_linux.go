package shm

import (
	"errors"
	"fmt"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// seals leave the creator's mapping as the only way to change a memfd.
const seals = unix.F_SEAL_SHRINK | unix.F_SEAL_GROW | unix.F_SEAL_FUTURE_WRITE | unix.F_SEAL_SEAL

// createShared returns n writable bytes, and a descriptor through which they can only be read.
func createShared(name string, n int) (mem []byte, fd int, err error) {
	fd, err = unix.MemfdCreate("msgr-"+name, unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, -1, fmt.Errorf("shm: memfd_create: %w", err)
	}
	if err = unix.Ftruncate(fd, int64(n)); err == nil {
		mem, err = unix.Mmap(fd, 0, n, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	}
	if err == nil {
		if _, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, seals); err != nil {
			err = errors.Join(err, unix.Munmap(mem))
		}
	}
	if err != nil {
		unix.Close(fd)
		return nil, -1, fmt.Errorf("shm: create %d bytes of sealed memory: %w", n, err)
	}
	return mem, fd, nil
}

// mapPeer maps a peer's memfd for reading, if no access to it can ever fault.
func mapPeer(fd int, least, most int64) ([]byte, error) {
	// Seals first: unlike the other calls, this one never reaches a file system that the peer runs.
	if got, err := unix.FcntlInt(uintptr(fd), unix.F_GET_SEALS, 0); err != nil || got&seals != seals {
		return nil, errors.New("the peer's memory is not a sealed memfd")
	}
	var (
		system unix.Statfs_t
		file   unix.Stat_t
	)
	if err := errors.Join(unix.Fstatfs(fd, &system), unix.Fstat(fd, &file)); err != nil {
		return nil, fmt.Errorf("examine the peer's memory: %w", err)
	}
	if system.Type != unix.TMPFS_MAGIC { // touching a huge page that is not to be had is SIGBUS
		return nil, errors.New("the peer's memory is not in ordinary pages")
	}
	if file.Size < least || file.Size > most {
		return nil, fmt.Errorf("the peer's memory has %d bytes, outside %d to %d", file.Size, least, most)
	}
	mem, err := unix.Mmap(fd, 0, int(file.Size), unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return nil, fmt.Errorf("map %d bytes of the peer's memory: %w", file.Size, err)
	}
	// A core dump would hold the peer's data, and fill every hole to get it.
	_ = unix.Madvise(mem, unix.MADV_DONTDUMP)
	return mem, nil
}

// The Go runtime dies if the process reaches vm.max_map_count, 65,530 by default.
const (
	maxMappings = 48 << 10

	// A queue pair's first exports, in each direction, may use all of
	// maxMappings. Later ones get half, so greedy peers leave room for modest ones.
	assuredExports = 4
)

// A mappingBudget counts the mappings of a provider's queue pairs.
type mappingBudget struct{ used atomic.Int64 }

func (b *mappingBudget) take(n, limit int64) error {
	if b.used.Add(n) > limit {
		b.used.Add(-n)
		return fmt.Errorf("the stack's connections hold their limit of %d memory mappings; close some", limit)
	}
	return nil
}

// takeExport counts the export that follows earlier ones in its direction.
func (b *mappingBudget) takeExport(earlier int) error {
	if earlier < assuredExports {
		return b.take(1, maxMappings)
	}
	return b.take(1, maxMappings/2)
}

func (b *mappingBudget) give(n int64) { b.used.Add(-n) }
