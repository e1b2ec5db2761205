package admin

import (
	"errors"
	"io/fs"
	"net"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/asyncmsgr/msgr/internal/test/testenv"
)

// leaveStale leaves at path what a crashed process would.
func leaveStale(path string) {
	l := must(net.ListenUnix("unix", &net.UnixAddr{Name: path}))
	l.SetUnlinkOnClose(false)
	check(l.Close())
}

func TestModeAndGroup(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0o027))
	_, path := listen(t, Options{})
	if got := must(os.Stat(path)).Mode().Perm(); got != 0o600 {
		t.Errorf("the default mode is %o, want 600", got)
	}
	gid := os.Getegid()
	if os.Geteuid() == 0 {
		gid++
	}
	groups := []string{strconv.Itoa(gid)}
	if g, err := user.LookupGroupId(groups[0]); err == nil {
		groups = append(groups, g.Name)
	}
	for _, group := range groups {
		_, path := listen(t, Options{Mode: 0o660, Group: group})
		info := must(os.Stat(path))
		if got := info.Sys().(*syscall.Stat_t).Gid; info.Mode().Perm() != 0o660 || int(got) != gid {
			t.Errorf("got mode %o and group %d, want 660 and %d", info.Mode().Perm(), got, gid)
		}
	}
}

func TestBadSettingsLeaveNoFile(t *testing.T) {
	path := socketPath(t)
	for want, tt := range map[string]struct {
		path    string
		options Options
	}{
		"must have 1 to": {path + strings.Repeat("x", 200), Options{}},
		"must exist":     {filepath.Join(path, "a.asok"), Options{}},
		"no-such-group":  {path, Options{Group: "no-such-group"}},
		"in octal":       {path, Options{Mode: 660}},
		"no Run":         {path, Options{Commands: []Command{{Prefix: "x"}}}},
	} {
		_, err := Listen(tt.path, tt.options)
		wantError(t, err, want)
	}
	if left := must(os.ReadDir(filepath.Dir(path))); len(left) > 0 {
		t.Errorf("left %v", left)
	}
}

func TestOthersFilesAreNeverTaken(t *testing.T) {
	for name, tt := range map[string]struct {
		occupy func(t *testing.T, path string)
		want   string
	}{
		"file":      {func(_ *testing.T, path string) { check(os.WriteFile(path, nil, 0o600)) }, "not a socket"},
		"directory": {func(_ *testing.T, path string) { check(os.Mkdir(path, 0o700)) }, "not a socket"},
		"link to a stale socket": {func(_ *testing.T, path string) {
			leaveStale(path + "2")
			check(os.Symlink(path+"2", path))
		}, "not a socket"},
		"live socket": {func(t *testing.T, path string) {
			l := must(net.Listen("unix", path))
			t.Cleanup(func() { l.Close() })
		}, "running process"},
		"live datagram socket": {func(t *testing.T, path string) {
			c := must(net.ListenPacket("unixgram", path))
			t.Cleanup(func() { c.Close() })
		}, "may be in use"},
		"another user's stale socket": {func(t *testing.T, path string) {
			testenv.NeedRoot(t)
			leaveStale(path)
			check(os.Chown(path, 1, 1))
		}, "belongs to user 1"},
	} {
		t.Run(name, func(t *testing.T) {
			path := socketPath(t)
			tt.occupy(t, path)
			before := must(os.Lstat(path))
			_, err := Listen(path, Options{})
			wantError(t, err, tt.want)
			if !os.SameFile(before, must(os.Lstat(path))) {
				t.Error("the file was replaced")
			}
		})
	}
}

func TestOneOfManyStartsAfterACrash(t *testing.T) {
	path := socketPath(t)
	for range 20 {
		leaveStale(path)
		started := make(chan *Server, 8)
		var wg sync.WaitGroup
		for range cap(started) {
			wg.Go(func() {
				if s, err := Listen(path, Options{}); err == nil {
					started <- s
				}
			})
		}
		wg.Wait()
		close(started)
		if len(started) != 1 {
			t.Errorf("%d servers started on one path, want 1", len(started))
		}
		run(t, path, "version")
		for s := range started {
			check(s.Close())
		}
	}
}

func TestCloseRemovesOnlyItsOwnFile(t *testing.T) {
	first, path := listen(t, Options{})
	check(os.Remove(path))
	t.Chdir(filepath.Dir(path))
	second := must(Listen(filepath.Base(path), Options{}))
	t.Chdir("/")
	check(first.Close())
	run(t, path, "version")
	check(second.Close())
	if left := must(os.ReadDir(filepath.Dir(path))); len(left) > 0 {
		t.Errorf("left %v", left)
	}
}

func TestAtSignIsAnOrdinaryFile(t *testing.T) {
	t.Chdir(filepath.Dir(socketPath(t)))
	s := must(Listen("@a", Options{}))
	defer s.Close()
	run(t, "@a", "version")
	if _, err := os.Stat("@a"); errors.Is(err, fs.ErrNotExist) {
		t.Error("the socket is abstract, so anyone may connect")
	}
}
