//go:build linux

package soak

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
)

const loadName = "load"

const front, middle, back = 0, 1, 2

var tiers = [...]string{front: "front", middle: "middle", back: "back"}

func lasting(tier int) string    { return tiers[tier] + "-a" }
func mortal(tier int) string     { return tiers[tier] + "-b" }
func replicas(tier int) []string { return []string{lasting(tier), mortal(tier)} }

// tierOf returns -1 for the load.
func tierOf(name string) int {
	tier, _, _ := strings.Cut(name, "-")
	return slices.Index(tiers[:], tier)
}

// processNames is in the order of starting.
var processNames = slices.Concat(replicas(back), replicas(middle), replicas(front), []string{loadName})

// A middle calls on another stack than it serves on, so it has a second service of this name.
func onwardName(name string) string { return name + "-onward" }

var serviceNames = slices.Concat(processNames, []string{onwardName(lasting(middle)), onwardName(mortal(middle))})

// tlsNames are the services that use rails and TLS.
var tlsNames = slices.Concat(replicas(middle), replicas(front), []string{loadName})

func entity(name string) string   { return "client." + name }
func identity(name string) string { return "spiffe://soak/" + name }

// hostOf puts the fronts in a namespace of their own.
func hostOf(name string) int {
	if tierOf(name) == front {
		return 1
	}
	return 0
}

func railAddr(rail, host int) string {
	return fmt.Sprintf("%s.%d", [...]string{"192.0.2", "198.51.100"}[rail], host+1)
}

// listenAddr gives the two replicas different rails, so that any cut hits one that was dialled.
func listenAddr(name string) string {
	replica := slices.Index(replicas(tierOf(name)), name)
	port := 7000 + slices.Index(processNames, name)
	if tierOf(name) == back {
		return fmt.Sprintf("127.0.0.1:%d", port)
	}
	return fmt.Sprintf("%s:%d", railAddr(replica, hostOf(name)), port)
}

func target(tier int) string { return listenAddr(lasting(tier)) + "," + listenAddr(mortal(tier)) }

// A folder has the files of one run.
type folder string

func (f folder) file(name string) string { return filepath.Join(string(f), name) }
func (f folder) config() string          { return f.file("soak.conf") }
func (f folder) keyring() string         { return f.file("keyring") }

// configText shortens the keepalive, so that a silent peer is dropped after 12 s,
// and the polling, so that the chain leaves the CPU to others.
func (f folder) configText() string {
	var b strings.Builder
	set := func(option, value string) { fmt.Fprintf(&b, "%s = %s\n", option, value) }
	b.WriteString("[global]\n")
	set("keyring", f.keyring())
	set("admin_socket", f.file("$id.asok"))
	set("ms_keepalive_interval", "4")
	set("ms_tcp_polling_us", "20")
	set("ms_async_rdma_polling_us", "20")
	for _, name := range serviceNames {
		fmt.Fprintf(&b, "\n[%s]\n", entity(name))
		if slices.Contains(tlsNames, name) {
			set("ms_rails", railAddr(0, hostOf(name))+","+railAddr(1, hostOf(name)))
			set("ms_tls_cert", f.file(name+".crt"))
			set("ms_tls_key", f.file(name+".key"))
			set("ms_tls_ca", f.file("ca.crt"))
		} else {
			set("ms_type", "async+rdma")
			set("ms_async_rdma_provider", "shm")
			set("ms_client_mode", "secure,crc")
		}
		if name == mortal(back) {
			set("ms_service_mode", "crc") // so that bulk stays in shared memory, where a kill finds it
		}
		if name != loadName && slices.Contains(processNames, name) {
			set("public_addr", listenAddr(name))
		}
		if tierOf(name) != back {
			set("ms_rpc_target", target(tierOf(name)+1))
		}
	}
	return b.String()
}
