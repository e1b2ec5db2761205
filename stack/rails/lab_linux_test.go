package rails_test

import (
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/asyncmsgr/msgr/internal/test/testenv"
	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/rdma"
)

// secondPair adds rxe2 and rxe3. Both are in this host, so rules send their packets over the cable.
const secondPair = `
ip link add eth2 mtu 4200 type veth peer name eth3 mtu 4200
for port in 2 3; do
	ip address add 198.51.100.$((port - 1))/24 dev eth$port
	ip link set eth$port addrgenmode none up
done
for port in 2 3; do
	here=198.51.100.$((port - 1)) there=198.51.100.$((4 - port))
	ip rule add pref 10 iif eth$port lookup local
	ip rule add pref 20 from $here to $there lookup 1$port
	ip route add $there dev eth$port table 1$port
	rdma link add rxe$port type rxe netdev eth$port
done`

func shell(t *testing.T, script string) {
	t.Helper()
	if out, err := exec.Command("sh", "-ec", script).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
}

func packetsSentBy(device int) int {
	text := must(os.ReadFile(fmt.Sprintf("/sys/class/infiniband/rxe%d/ports/1/hw_counters/sent_pkts", device)))
	return must(strconv.Atoi(strings.TrimSpace(string(text))))
}

func TestLabStripesOverTwoPairsOfDevices(t *testing.T) {
	addr0, addr1 := testenv.Lab(t)
	shell(t, secondPair)
	host := func(ips ...string) stack.Stack {
		return over(t, must(rdma.New(rdma.Options{Provider: rdma.ProviderIBVerbs, Logger: quiet})), nil, ips...)
	}
	dialer, listener := host(addr0, "198.51.100.1"), host(addr1, "198.51.100.2")
	l := must(listener.Listen(t.Context(), addr1+":0"))
	defer l.Close()
	near, far := must(dialer.Dial(t.Context(), l.Addr().String())), must(l.Accept())
	testenv.Eventually(t, "the second rail", func() bool { return railOf(near, 1).State == "up" })

	flow := startFlow(near, far, steady(period, 0))
	const enough = 1000 // packets of 4 KiB
	testenv.Eventually(t, "both devices to send", func() bool { return min(packetsSentBy(0), packetsSentBy(2)) > enough })
	t.Logf("rxe0 sent %d packets and rxe2 %d, for %d bytes", packetsSentBy(0), packetsSentBy(2), flow.progress())

	shell(t, "ip link set eth0 down")
	testenv.Eventually(t, "the dialled rail to be given up", func() bool { return railOf(near, 0).State == "down" })
	before := packetsSentBy(2)
	testenv.Eventually(t, "the other to go on", func() bool { return packetsSentBy(2) > before+enough })
	flow.stop(t, testenv.Patience)
	t.Logf("the longest gap was %v", flow.longestGap)
}
