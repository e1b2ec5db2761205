package main

import (
	"testing"

	"go.uber.org/goleak"

	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/stack"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestAllocatedMemoryIsNotCopied(t *testing.T) {
	got, err := run(t.Context(), (*messenger.Conn).Alloc)
	if err != nil {
		t.Fatal(err)
	}
	const headers = 1<<10 + 128*(size>>20) // each fragment, of about 1 MiB, has its own
	if got.pulled != size || got.copied > headers {
		t.Errorf("got %+v, want %d bytes pulled and at most %d copied", got, size, headers)
	}
}

// The same counter does see a copy.
func TestOrdinaryMemoryIsCopied(t *testing.T) {
	got, err := run(t.Context(), func(_ *messenger.Conn, n int) stack.Buffer { return stack.Borrow(make([]byte, n)) })
	if err != nil {
		t.Fatal(err)
	}
	if got.copied < size {
		t.Errorf("got %+v, want at least %d bytes copied", got, size)
	}
}
