package interop

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/asyncmsgr/msgr/cephmon"
	"github.com/asyncmsgr/msgr/internal/denc"
	"github.com/asyncmsgr/msgr/internal/test/cephtest"
	"github.com/asyncmsgr/msgr/internal/test/testenv"
	"github.com/asyncmsgr/msgr/messenger"
)

func wantMonmap(t *testing.T, c client, cluster *cephtest.Cluster, fsid string) {
	t.Helper()
	want := []cephmon.Monitor{{Name: "a", Addrs: cluster.Monitors}}
	if got := c.Map(); got.FSID.String() != fsid || got.Epoch == 0 || !reflect.DeepEqual(got.Monitors, want) {
		t.Errorf("monmap %v, want cluster %s with %v", got, fsid, want)
	}
}

func fsidOf(t *testing.T, cluster *cephtest.Cluster) string {
	return strings.TrimSpace(string(cluster.Ceph(t, "fsid")))
}

func TestMonitorInEveryLayout(t *testing.T) {
	t.Parallel()
	for _, noAuth := range []bool{true, false} {
		cluster := cephtest.Start(t, cephtest.Options{NoAuth: noAuth})
		fsid := fsidOf(t, cluster)
		for _, mode := range []messenger.Mode{messenger.ModeCRC, messenger.ModeSecure} {
			for _, msgr20 := range []bool{false, true} {
				options := messenger.Options{}
				if !noAuth {
					options = withKeyring(t, cluster.Keyring)
				} else if mode == messenger.ModeSecure {
					continue
				}
				options.Security.DialModes, options.Security.Msgr20 = []messenger.Mode{mode}, msgr20
				t.Run(fmt.Sprintf("cephx=%v,%s,msgr2.0=%v", !noAuth, mode, msgr20), func(t *testing.T) {
					c := dial(t, cluster.Monitors, options)
					wantMonmap(t, c, cluster, fsid)
					c.wantEcho(t, strings.Repeat(t.Name(), 600))
					c.wantEncrypted(t, mode == messenger.ModeSecure)
					_, err := c.Command(patient(t), `{"prefix":"auth get","entity":"client.missing"}`, nil)
					if refused, ok := errors.AsType[*cephmon.CommandError](err); !ok || refused.Errno != 2 || refused.Status == "" {
						t.Errorf("got %v, want error 2 with the monitor's words", err)
					}
					if got := c.of(t, "msgr_created_connections"); got != 1 {
						t.Errorf("%d connections, want 1", got)
					}
				})
			}
		}
	}
}

func TestMonitorEchoesKeepalives(t *testing.T) {
	t.Parallel()
	cluster := cephtest.Start(t, cephtest.Options{})
	options := withKeyring(t, cluster.Keyring)
	options.Policy = func(messenger.Peer) messenger.Policy { return messenger.Policy{Keepalive: time.Second} }
	c := dial(t, cluster.Monitors, options)
	time.Sleep(4 * time.Second) // a connection without echoes would end after 3
	if got := c.of(t, "msgr_connection_idle_timeouts"); got != 0 {
		t.Errorf("%d idle timeouts, want 0", got)
	}
}

func TestCommandsGoOnThroughSocketFailuresAndARestart(t *testing.T) {
	t.Parallel()
	cluster := cephtest.Start(t, cephtest.Options{})
	c := dial(t, cluster.Monitors, withKeyring(t, cluster.Keyring))
	c.wantEcho(t, "before")
	cluster.Kill(t, "mon.a")
	cluster.Revive(t, "mon.a")
	c.wantEcho(t, "after")

	fsid := c.Map().FSID.String()
	c.run(t, `{"prefix":"config set","who":"mon","name":"ms_inject_socket_failures","value":"50"}`, "")
	const reconnects = 25
	ctx, commands := patient(t), 0
	for ; c.of(t, "msgr_created_connections") < reconnects; commands++ {
		reply, err := c.Command(ctx, `{"prefix":"fsid"}`, nil)
		if got := strings.TrimSpace(string(reply.Output)); got != fsid {
			t.Fatalf("command %d: %q, %v; want %s", commands, got, err, fsid)
		}
	}
	t.Logf("%d commands over %d connections", commands, reconnects)
}

func TestFailoverToAMonitorKnownOnlyFromTheMap(t *testing.T) {
	t.Parallel()
	cluster := cephtest.Start(t, cephtest.Options{ThreeMonitors: true, Conf: "mon_lease = 2\nmon_election_timeout = 2"})
	options := withKeyring(t, cluster.Keyring)
	testenv.Eventually(t, "mon.c to join the quorum", func() bool {
		return strings.Contains(string(cluster.Ceph(t, "quorum_status", "-f", "json")), `"quorum_names":["a","b","c"]`)
	})
	c := dial(t, cluster.Monitors[2:], options)
	c.wantEcho(t, "through a peon")
	cluster.Kill(t, "mon.c")
	c.wantEcho(t, "through another")
}

func TestOSDAcceptsOurTickets(t *testing.T) {
	t.Parallel()
	cluster := cephtest.Start(t, cephtest.Options{OSD: true})
	for _, mode := range []messenger.Mode{messenger.ModeCRC, messenger.ModeSecure} {
		options := withKeyring(t, cluster.Keyring)
		options.Security.DialModes = []messenger.Mode{mode}
		c := dial(t, cluster.Monitors, options)
		osd := osdAddr(t, c)
		tellVersion(t, c, osd)
		must(c.Messenger().Dial(patient(t), cluster.Monitors[0]))(t).Close()
		tellVersion(t, c, osd)

		stranger := must(messenger.New(options))(t)
		if _, err := stranger.Dial(patient(t), osd); err == nil || !strings.Contains(err.Error(), "dial a monitor") {
			t.Errorf("without a ticket: %v, want advice to dial a monitor", err)
		}
		stranger.Close()
	}
}

func osdAddr(t *testing.T, c client) string {
	t.Helper()
	var dump struct {
		OSDs []struct {
			Public struct {
				AddrVec []struct {
					Addr  string
					Nonce uint32
				}
			} `json:"public_addrs"`
		}
	}
	if err := json.Unmarshal([]byte(c.run(t, `{"prefix":"osd dump","format":"json"}`, "")), &dump); err != nil {
		t.Fatal(err)
	}
	a := dump.OSDs[0].Public.AddrVec[0]
	return "v2:" + a.Addr + "/" + strconv.Itoa(int(a.Nonce))
}

// tellVersion is `ceph tell osd.0 version`.
func tellVersion(t *testing.T, c client, addr string) {
	t.Helper()
	const typeTell = 97
	conn := must(c.Messenger().Dial(patient(t), addr))(t)
	defer conn.Close()
	fsid := c.Map().FSID
	front := denc.AppendList(fsid[:], []string{`{"prefix":"version"}`}, denc.AppendString)
	reply := must(conn.Call(patient(t), &messenger.Message{Type: typeTell, Version: 1, CompatVersion: 1, Front: front}))(t)
	defer reply.Release()
	if got := string(reply.Data.AppendTo(nil)); !strings.Contains(got, `"release"`) || conn.Peer().String() != "osd.0" {
		t.Errorf("%v answered %q, want osd.0's version", conn.Peer(), got)
	}
}

func TestTicketsAreRenewedBesideTheConnection(t *testing.T) {
	t.Parallel()
	cluster := cephtest.Start(t, cephtest.Options{Conf: "auth_mon_ticket_ttl = 4\nmon_tick_interval = 1"})
	c := dial(t, cluster.Monitors, withKeyring(t, cluster.Keyring))
	for range 2 {
		due := c.Messenger().TicketsDue()
		testenv.Eventually(t, "fresh tickets", func() bool { return c.Messenger().TicketsDue().After(due) })
	}
	c.wantEcho(t, "renewed")
	if got := c.of(t, "msgr_faults"); got != 0 {
		t.Errorf("%d faults, want 0", got)
	}
}
