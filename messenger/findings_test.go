package messenger_test

import (
	"testing"
	"testing/synctest"

	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/stacktest"
)

// A troubledStack always has one finding.
type troubledStack struct{ stack.Stack }

func (troubledStack) Diagnose() []stack.Finding { return []stack.Finding{{Cause: stack.NoCredits}} }

func TestDiagnoseDoesNotWriteToTheProgramsFindings(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		own := []stack.Finding{{Cause: "disk_full"}, {Cause: "not_reported"}}
		m, err := messenger.New(messenger.Options{
			Stack:    troubledStack{stacktest.NewNetwork(4096).Host("10.0.0.1")},
			Findings: func() []stack.Finding { return own[:1] },
		})
		if err != nil {
			t.Fatal(err)
		}
		defer m.Close()
		if got := m.Diagnose(); len(got) != 2 {
			t.Errorf("Diagnose returned %v, want the program's finding and the stack's", got)
		}
		if got := own[1].Cause; got != "not_reported" {
			t.Errorf("the element after the program's slice became %q, want it unchanged", got)
		}
	})
}
