package rdma

import (
	"testing"
	"time"

	"github.com/asyncmsgr/msgr/internal/test/testenv"
)

func TestLabConformance(t *testing.T) { conform(t, onSoftRoCE, Options{}) }

// TestLabSameAsOnShm runs the tests that need no particular provider, with
// longer limits and fewer rounds for an emulated machine.
func TestLabSameAsOnShm(t *testing.T) {
	testenv.Lab(t)
	const timeout = 3 * time.Second
	for _, tt := range []struct {
		name string
		test func(*testing.T, fabric)
	}{
		{"inqueue", inqueueOnEveryWayBack},
		{"credits add up", creditsAddUp},
		{"each path", eachPathIsCounted},
		{"read into", readIntoCopiesNothing},
		{"boundaries", sizesAroundEachBoundary},
		{"hundred windows", hundredWindowsBothWays},
		{"window", windowFollowsTheTraffic},
		{"workers", workersTakeTurns},
		{"bad record", badRecordFailsOnlyItsConnection},
		{"both close", bothEndsCloseWithOffersPending},
		{"killed peer", killedPeerFreesEverything},
		{"stopped peer", func(t *testing.T, on fabric) { stoppedPeerTimesOut(t, on, timeout) }},
		{"slow reader", func(t *testing.T, on fabric) { slowReaderIsBackPressure(t, on, timeout, 2*timeout) }},
		{"cut handshake", func(t *testing.T, on fabric) { cutHandshakeLeaksNothing(t, on, 13) }},
		{"close at any moment", func(t *testing.T, on fabric) { closeAtAnyMoment(t, on, 3) }},
		{"wake-ups", func(t *testing.T, on fabric) { noWakeUpIsLost(t, on, 100) }},
	} {
		t.Run(tt.name, func(t *testing.T) { tt.test(t, onSoftRoCE) })
	}
}
