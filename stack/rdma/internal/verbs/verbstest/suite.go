// Package verbstest checks a provider against the contract of package verbs. [Run] is
// the conformance suite, which every provider passes. [Device] and [End] wrap a device
// and a queue pair so that any error fails the test, and are also used by the
// providers' own tests.
package verbstest

import (
	"math/rand/v2"
	"testing"
)

// Run checks a provider. ports is called for each subtest, and returns two
// ports that can reach each other. The suite pins under 4 MiB at a time, and
// skips the READ tests on a device that cannot export.
func Run(t *testing.T, ports func(*testing.T) (a, b Port)) {
	for _, test := range []struct {
		name string
		run  func(t *testing.T, a, b *Device)
	}{
		{"EndpointsAndLimits", endpointsAndLimits},
		{"SendsOfEverySize", sendsOfEverySize},
		{"InlineIsCopied", inlineIsCopied},
		{"OnlySignalledComplete", onlySignalledComplete},
		{"SendWaitsForReceive", sendWaitsForReceive},
		{"SendBeforeListenerIsEstablished", sendBeforeListenerIsEstablished},
		{"RandomStreamBothWays", randomStreamBothWays},
		{"PairsKeepApart", pairsKeepApart},
		{"FullQueuesRefuse", fullQueuesRefuse},
		{"TooLongForReceive", tooLongForReceive},
		{"FailFlushes", failFlushes},
		{"FailKeepsArrivals", failKeepsArrivals},
		{"SendsOutliveTheirSender", sendsOutliveTheirSender},
		{"CloseLeavesMemoryAlone", closeLeavesMemoryAlone},
		{"CloseAtEveryStep", closeAtEveryStep},
		{"Reads", reads},
		{"ReadKeepsItsPlace", readKeepsItsPlace},
		{"ReadOnlyWhatWasExported", readOnlyWhatWasExported},
		{"FailEndsAccess", failEndsAccess},
		{"EveryExportIsReadable", everyExportIsReadable},
		{"WakeEndsWait", wakeEndsWait},
		{"WaitLooksOnceMore", waitLooksOnceMore},
		{"IdleWaitParks", idleWaitParks},
		{"NoWakeUpIsLost", noWakeUpIsLost},
		{"PostBesideWait", postBesideWait},
	} {
		t.Run(test.name, func(t *testing.T) {
			a, b := ports(t)
			test.run(t, Open(t, a), Open(t, b))
		})
	}
}

// Receives and requests share a completion queue, so their IDs are kept apart.
const (
	receiveID = 1 << 20
	sendID    = 2 << 20
)

// Pattern returns n bytes that depend on seed.
func Pattern(seed, n int) []byte {
	p := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8), byte(seed >> 16)}).Read(p) // never fails
	return p
}
