package main

import (
	"testing"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestEachMessageArrivesOnceInOrder(t *testing.T) {
	got, err := run(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	if got.arrived != count || got.misplaced != 0 || got.reconnects == 0 {
		t.Errorf("got %+v, want %d arrived, none misplaced, and some reconnects", got, count)
	}
}
