package admin

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	longestPath = len(unix.RawSockaddrUnix{}.Path) - 1
	lockWait    = 2 * time.Second
)

// A socketFile is a listener and the file that it made.
type socketFile struct {
	spareListener
	path string // absolute, as the process may change its directory
	made fs.FileInfo
}

// socketAddress keeps a path that begins with '@' out of the abstract
// namespace, where there are no permissions.
func socketAddress(path string) (string, error) {
	if strings.HasPrefix(path, "@") {
		path = "./" + path
	}
	if path == "" || len(path) > longestPath {
		return "", fmt.Errorf("the path has %d bytes, and a socket's must have 1 to %d", len(path), longestPath)
	}
	return path, nil
}

func createSocket(path string, mode fs.FileMode, group string) (*socketFile, error) {
	path, err := socketAddress(path)
	if err != nil {
		return nil, err
	}
	if mode != mode.Perm() {
		return nil, fmt.Errorf("the mode %#o is not a set of permissions; give one in octal, such as 0660", uint32(mode))
	}
	gid, err := lookUpGroup(group)
	if err != nil {
		return nil, err
	}
	f := new(socketFile)
	if f.path, err = filepath.Abs(path); err != nil {
		return nil, err
	}
	// Without the lock, a socket that another process has bound and is about
	// to listen on would look stale. A free path is safe to take all the same.
	lock, lockErr := lockDirectory(filepath.Dir(f.path))
	if lockErr == nil {
		defer lock.Close()
	}
	if existing, err := os.Lstat(path); err == nil {
		if err := checkStale(path, existing); err != nil {
			return nil, err
		}
		if lockErr != nil {
			return nil, fmt.Errorf("cannot lock the directory to replace a stale socket: %w; remove the socket", lockErr)
		}
		if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	if err := f.listen(path, mode, gid); err != nil {
		return nil, errors.Join(err, f.remove())
	}
	return f, nil
}

func lookUpGroup(group string) (gid int, err error) {
	if group == "" {
		return -1, nil
	}
	if id, err := strconv.ParseUint(group, 10, 31); err == nil {
		return int(id), nil
	}
	g, err := user.LookupGroup(group)
	if err != nil {
		return 0, fmt.Errorf("%w; give an existing group's name or number", err)
	}
	return strconv.Atoi(g.Gid)
}

func lockDirectory(path string) (*os.File, error) {
	dir, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	for deadline := time.Now().Add(lockWait); ; time.Sleep(time.Millisecond) {
		err := unix.Flock(int(dir.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		if err == nil {
			return dir, nil
		}
		if !errors.Is(err, unix.EWOULDBLOCK) || time.Now().After(deadline) {
			dir.Close()
			return nil, err
		}
	}
}

// checkStale returns nil only for this user's socket with nobody behind it.
func checkStale(path string, existing fs.FileInfo) error {
	if existing.Mode().Type() != fs.ModeSocket {
		return errors.New("a file that is not a socket is in the way; move it or choose another path")
	}
	conn, err := net.Dial("unix", path)
	if err == nil {
		conn.Close()
		return fmt.Errorf("%w by a running process; stop it or choose another path", syscall.EADDRINUSE)
	}
	if !errors.Is(err, syscall.ECONNREFUSED) && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("the socket there may be in use: %w; choose another path", err)
	}
	if owner := existing.Sys().(*syscall.Stat_t).Uid; int(owner) != os.Geteuid() {
		return fmt.Errorf("the stale socket there belongs to user %d; remove it or choose another path", owner)
	}
	return nil
}

// listen sets the permissions between bind and listen, when nobody can
// connect yet, which package net has no hook for.
func (f *socketFile) listen(path string, mode fs.FileMode, gid int) error {
	syscall.ForkLock.RLock()
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err == nil {
		unix.CloseOnExec(fd)
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return os.NewSyscallError("socket", err)
	}
	file := os.NewFile(uintptr(fd), path)
	defer file.Close()
	if err := unix.Bind(fd, &unix.SockaddrUnix{Name: path}); err != nil {
		return fmt.Errorf("%w; the directory %s must exist and be writable", err, filepath.Dir(f.path))
	}
	if f.made, err = os.Lstat(path); err != nil {
		return err
	}
	if gid >= 0 {
		if err := os.Lchown(path, -1, gid); err != nil {
			return fmt.Errorf("%w; the process must belong to group %d", err, gid)
		}
	}
	if err := os.Chmod(path, mode); err != nil {
		return err
	}
	if err := unix.Listen(fd, unix.SOMAXCONN); err != nil {
		return os.NewSyscallError("listen", err)
	}
	listener, err := net.FileListener(file)
	if err == nil {
		f.UnixListener = listener.(*net.UnixListener)
		f.refill()
	}
	return err
}

// Close removes the file first: while it is live, no other process replaces it.
func (f *socketFile) Close() error { return errors.Join(f.remove(), f.spareListener.Close()) }

// remove leaves alone a file that someone has put in the socket's place.
func (f *socketFile) remove() error {
	if now, err := os.Lstat(f.path); err == nil && f.made != nil && os.SameFile(now, f.made) {
		return os.Remove(f.path)
	}
	return nil
}
