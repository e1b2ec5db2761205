package shm

import (
	"bytes"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs/verbstest"
)

// useUpDescriptors lasts until the test ends.
func useUpDescriptors(t *testing.T) {
	var limit unix.Rlimit
	check(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &limit))
	check(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: min(limit.Cur, 512), Max: limit.Max}))
	t.Cleanup(func() { check(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &limit)) })
	for fd, err := unix.Dup(2); err == nil; fd, err = unix.Dup(2) {
		t.Cleanup(func() { unix.Close(fd) })
	}
}

func TestOpenPairOutlastsTheLastDescriptor(t *testing.T) {
	checkNothingLeaks(t)
	a, b := open(t), open(t)
	reader, owner := verbstest.Pair(a, b, 4, 64)
	var exports []*verbs.Region
	for i := range 3 {
		export, err := owner.Export(4096)
		check(t, err)
		copy(export.Mem, verbstest.Pattern(i, 4096))
		exports = append(exports, export)
	}
	useUpDescriptors(t)
	if _, err := owner.Export(4096); err == nil {
		t.Fatal("an export needed no descriptor")
	}
	into := reader.Memory(4096)
	for i, export := range exports {
		reader.Post(verbs.Request{ID: 1, Op: verbs.Read, Signalled: true, Region: into, Len: 4096, RKey: export.RKey})
		if a.Expect(1, verbs.Success); !bytes.Equal(into.Mem, export.Mem) {
			t.Errorf("export %d gave other bytes", i)
		}
	}
	reader.Receive(2, 1, 64)
	owner.Send(3, []byte("still open"))
	a.Expect(2, verbs.Success)
}
